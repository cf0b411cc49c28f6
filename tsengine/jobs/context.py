"""The resources that the steps of a job share. Only the device changes any rounding."""

from dataclasses import dataclass

from tsengine.jobs.input.database import Database
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.run.executors import WorkerPool
from tsengine.jobs.run.memory import MemoryBudget
from tsengine.jobs.run.placement import Placement
from tsengine.jobs.run.progress import Progress, ProgressHandler, StageProgress


@dataclass(frozen=True)
class JobContext:
    folder: JobFolder
    budget: MemoryBudget
    shard_rows: int
    on_progress: ProgressHandler
    pool: WorkerPool
    placement: Placement

    @property
    def database(self) -> Database:
        """Gets half of the memory: DuckDB's limit omits Arrow batches and allocator overhead."""
        return Database(self.folder.spill, self.budget.available // 2)

    def stage(self, name: str, unit: str, total: int, done: int = 0) -> StageProgress:
        return StageProgress(self.on_progress, Progress(name, unit, done, total, 0.0))
