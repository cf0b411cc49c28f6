"""Text that a spreadsheet would run. In CSV, an apostrophe before it marks it as text.

Text that already looks so marked gets one more, so that `unescape` undoes `escape` for any text.
"""

import re

import pyarrow.compute as pc

from tsengine.data.frames import Column

_FORMULA = r"'*\s*(?:[=@]|[+-](?s:.*)[^\d.,])"  # -1 is only a number


def escape(text: Column) -> Column:
    return pc.replace_substring_regex(text, f"^({_FORMULA})", r"'\1")


def unescape(text: Column) -> Column:
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1")


def may_be_escaped(text: str) -> bool:
    """A quick look at many cells at once, which spares most files `unescape`."""
    return "'" in text and re.search(r"'\s*[=@+-]", text) is not None
