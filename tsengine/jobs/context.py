"""What the steps of a job work with. None of it changes a result."""

from dataclasses import dataclass

from tsengine.jobs.input.database import Database
from tsengine.jobs.output.folder import Folder
from tsengine.jobs.run.executors import Pool
from tsengine.jobs.run.memory import Budget
from tsengine.jobs.run.progress import Listener, Stage


@dataclass(frozen=True)
class JobContext:
    folder: Folder
    budget: Budget
    shard_rows: int
    listener: Listener
    pool: Pool

    @property
    def database(self) -> Database:
        """DuckDB's limit leaves out the batches that it reads and gives, and its allocator's."""
        return Database(self.folder.spill, self.budget.working // 2)

    def stage(self, name: str, unit: str, total: int, done: int = 0) -> Stage:
        return Stage(self.listener, name, unit, total, done)
