"""Rollouts over inputs larger than memory, which resume after a crash and can run on Dask."""

from tsengine.jobs.job import rollout
from tsengine.jobs.progress import Progress
from tsengine.jobs.result import Result

__all__ = ["Progress", "Result", "rollout"]
