"""Small tables, and panels as plain lists."""

import pandas as pd

from tsengine.data import Table, to_panel


def panel_of(times, values=None, ids="a", grid=None, **settings):
    values = range(len(times)) if values is None else values
    frame = pd.DataFrame({"unique_id": ids, "ds": times, "y": values})
    return to_panel(frame, Table(**settings), grid)


def next_times(panel, h=2):
    frame = panel.frame([0] * h, [panel.ends[0] + step for step in range(h)], {})
    return [str(stamp).removesuffix(" 00:00:00") for stamp in frame[panel.time_name]]


def series_of(panel):
    """Each label's values, with None for a missing one."""
    values = [None if value != value else value for value in panel.values.tolist()]
    bounds = zip(panel.labels, panel.offsets, panel.offsets[1:], strict=False)
    return {label: values[start:stop] for label, start, stop in bounds}
