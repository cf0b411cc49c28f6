"""Where tasks run: on threads of this process, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tsengine.errors import InputError, option

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class WorkerPool:
    executor: Executor
    ahead: int  # how many tasks are submitted before the oldest is waited for

    def map(
        self, task: Callable[[Item], Outcome], items: Iterable[Item], most: int | None = None
    ) -> Generator[Outcome, None, None]:
        """In order. Unlike `Executor.map`, it holds few tasks and results: `most`, if given."""
        waiting: deque[Future[Outcome]] = deque()
        try:
            for item in items:
                waiting.append(self.executor.submit(task, item))
                if len(waiting) >= min(self.ahead, most or self.ahead):
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()


@contextmanager
def thread_pool(lanes: int) -> Iterator[WorkerPool]:
    """Each lane reads, computes and writes a shard of its own, so the three overlap."""
    threads = torch.get_num_threads()
    share = max(1, threads // lanes)
    executor = ThreadPoolExecutor(lanes, "tsengine-lane", _start_lane, (copy_context(), share))
    try:
        yield WorkerPool(executor, 4 * lanes)
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _start_lane(context: Context, threads: int) -> None:
    torch.set_num_threads(threads)
    for variable, value in context.items():  # such as a backend that the caller forces
        variable.set(value)


@contextmanager
def dask_pool(address: str, retries: int, resources: Mapping[str, float]) -> Iterator[WorkerPool]:
    from distributed import Client, KilledWorker

    with Client(address, set_as_default=False) as client:
        _check_resources(client, resources)
        executor = client.get_executor(pure=False, retries=retries, resources=resources or None)
        try:
            yield WorkerPool(executor, max(64, 4 * sum(client.nthreads().values())))
        except KilledWorker as error:
            raise ChildProcessError(
                f"a task killed {error.allowed_failures + 1} Dask workers in turn: if they ran out "
                f"of memory, lower {option('memory')} or give each worker one thread"
            ) from error
        finally:
            executor.shutdown(wait=False)


def _check_resources(client: Any, resources: Mapping[str, float]) -> None:
    """Dask would wait for ever. A cluster that has no workers yet may still get the right ones."""
    offers = [worker["resources"] for worker in client.scheduler_info(-1)["workers"].values()]
    enough = (all(offer.get(name, 0) >= resources[name] for name in resources) for offer in offers)
    if offers and not any(enough):
        raise InputError(
            f"no Dask worker has {option('resources', dict(resources))}: they have {offers[0]}"
        )
