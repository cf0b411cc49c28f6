"""The resources that the steps of a job share. Only the device changes any rounding."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from tsengine.jobs.input.database import Database
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.run.executors import WorkerPool, thread_pool
from tsengine.jobs.run.memory import Footprint, MemoryBudget
from tsengine.jobs.run.placement import Placement
from tsengine.jobs.run.progress import Progress, ProgressHandler, StageProgress


@dataclass(frozen=True)
class JobContext:
    folder: JobFolder
    budget: MemoryBudget
    given_shard_rows: int | None
    on_progress: ProgressHandler
    cluster: WorkerPool | None
    placement: Placement

    @property
    def database(self) -> Database:
        """Gets half of the memory: DuckDB's limit omits Arrow batches and allocator overhead."""
        spill = self.folder.database
        return Database(spill.path if spill.is_local else None, self.budget.available // 2)

    def shard_rows(self, footprint: Footprint) -> int:
        return self.given_shard_rows or self.budget.shard_rows(footprint)

    def workers(self, task_bytes: int = 0) -> AbstractContextManager[WorkerPool]:
        """The cluster's, or as many threads as can each hold a task of this size."""
        if self.cluster:
            return nullcontext(self.cluster)
        return thread_pool(self.budget.workers(task_bytes), self.budget.release_if_short)

    def stage(self, name: str, unit: str, total: int, done: int = 0) -> StageProgress:
        return StageProgress(self.on_progress, Progress(name, unit, done, total, 0.0))
