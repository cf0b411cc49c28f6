"""How many threads the kernels may use."""

import os
from functools import cache, partial

import torch


def threads() -> int:
    count = torch.get_num_threads()
    if count > 1:
        _give_forks_one_thread()
    return count


@cache
def _give_forks_one_thread() -> None:
    """A fork inherits OpenMP's pool without its threads, and would wait for them for ever.
    torch's DataLoader does the same for its own workers."""
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))
