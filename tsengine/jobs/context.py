"""What the steps of a job work with. None of it changes a result."""

from dataclasses import dataclass

from tsengine.jobs.input.database import Database
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.run.executors import WorkerPool
from tsengine.jobs.run.memory import MemoryBudget
from tsengine.jobs.run.progress import ProgressHandler, StageProgress


@dataclass(frozen=True)
class JobContext:
    folder: JobFolder
    budget: MemoryBudget
    shard_rows: int
    listener: ProgressHandler
    pool: WorkerPool

    @property
    def database(self) -> Database:
        """DuckDB's limit leaves out the batches that it reads and gives, and its allocator's."""
        return Database(self.folder.spill, self.budget.available // 2)

    def stage(self, name: str, unit: str, total: int, done: int = 0) -> StageProgress:
        return StageProgress(self.listener, name, unit, total, done)
