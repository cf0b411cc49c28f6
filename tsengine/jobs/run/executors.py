"""Where tasks run: on threads of this process, or on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tsengine.errors import InputError, as_flags, flag_names, option

Item = TypeVar("Item")
Value = TypeVar("Value")

_POLL_SECONDS = 5
_SIGNAL_SECONDS = 0.2
_between_steps: ContextVar[Callable[[], None] | None] = ContextVar("tsengine steps", default=None)


def between_steps() -> None:
    """A long task calls it often. There a thread stops if its job has, and frees memory."""
    if callback := _between_steps.get():
        callback()


@dataclass(frozen=True)
class WorkerPool:
    submit: Callable[..., "Future[Any] | _DaskTask"]
    workers: int
    max_pending: int  # how many tasks are submitted before the oldest is waited for

    def map(
        self, task: Callable[[Item], Value], items: Iterable[Item], limit: int | None = None
    ) -> Generator[Value, None, None]:
        """Results in order. Unlike `Executor.map`, it holds few tasks at once, at most `limit`."""
        pending: deque[Future[Value] | _DaskTask] = deque()
        try:
            for item in items:
                pending.append(self.submit(task, item))
                if len(pending) >= min(self.max_pending, limit or self.max_pending):
                    yield _result(pending.popleft())
            while pending:
                yield _result(pending.popleft())
        finally:
            for future in pending:
                future.cancel()


def _result(future: "Future[Value] | _DaskTask") -> Any:
    """An endless wait misses a Ctrl-C that comes just before it, or that another thread gets."""
    while isinstance(future, Future) and not future.done():
        wait([future], _SIGNAL_SECONDS)
    return future.result()


@contextmanager
def thread_pool(workers: int, tidy: Callable[[], None]) -> Iterator[WorkerPool]:
    """Each worker reads, computes and writes a shard of its own, so the three overlap.

    `tidy` is called between the steps of tasks, and at the end.
    """
    threads, cancelled = torch.get_num_threads(), threading.Event()
    share = max(1, threads // workers)
    executor = ThreadPoolExecutor(workers, "tsengine-worker", torch.set_num_threads, (share,))

    def step() -> None:
        if cancelled.is_set():
            raise CancelledError
        tidy()

    def submit(task: Callable[[Item], Value], item: Item) -> Future[Value]:
        context = copy_context()  # which holds a forced backend, for one
        context.run(_between_steps.set, step)
        return executor.submit(lambda: context.run(task, item))

    try:
        yield WorkerPool(submit, workers, 4 * workers)
    finally:
        cancelled.set()
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
        tidy()


@contextmanager
def dask_pool(address: str, retries: int, resources: Mapping[str, float]) -> Iterator[WorkerPool]:
    from distributed import Client, KilledWorker
    from distributed.comm.core import CommClosedError

    try:
        client = Client(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{option('address', address)} is not a Dask address: {error}") from None
    with client:
        _check_resources(client, resources)
        options = {"pure": False, "retries": retries, "resources": resources or None}

        def submit(task: Callable[[Item], Value], item: Item) -> _DaskTask:
            return _DaskTask(
                client.submit(_call_with_flags, flag_names.get(), task, item, **options)
            )

        try:
            workers = max(1, sum(client.nthreads().values()))
            yield WorkerPool(submit, workers, max(64, 4 * workers))
        except KilledWorker as error:
            raise ChildProcessError(
                f"a task killed {error.allowed_failures + 1} Dask workers in turn: if they ran out "
                f"of memory, lower {option('memory')} or give each worker one thread"
            ) from error
        except Exception as error:  # of any kind, depending on where the loss is noticed
            if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
                raise ConnectionError(
                    f"the Dask scheduler at {address} has gone away, or has cancelled the job's "
                    "tasks. Finished work is kept: run the same command again to resume, on any "
                    f"{option('executor')}"
                ) from error
            raise


@dataclass(frozen=True)
class _DaskTask:
    """The futures of Dask's own executor may wait forever once the scheduler has gone."""

    future: Any

    def result(self) -> Any:
        while self.future.client.status == "running":
            with suppress(TimeoutError):
                self.future.exception(_POLL_SECONDS)  # which only waits
            if self.future.done():
                return self.future.result()
        raise CancelledError

    def cancel(self) -> None:
        self.future.release()


def _call_with_flags(flags: Collection[str], task: Callable[[Item], Value], item: Item) -> Value:
    """An error in another process must spell options as the caller does."""
    with as_flags(flags):
        return task(item)


def _check_resources(client: Any, resources: Mapping[str, float]) -> None:
    """Dask would wait forever. A cluster without workers passes: the right ones may yet join."""
    offers = [worker["resources"] for worker in client.scheduler_info(-1)["workers"].values()]
    enough = (all(offer.get(name, 0) >= resources[name] for name in resources) for offer in offers)
    if offers and not any(enough):
        raise InputError(
            f"no Dask worker has {option('resources', dict(resources))}: they have {offers[0]}"
        )
