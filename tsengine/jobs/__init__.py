"""Rollouts over inputs larger than memory, which resume after a crash and can run on Dask."""

from tsengine.jobs.job import rollout
from tsengine.jobs.output.result import Gaps, Result
from tsengine.jobs.run.progress import Progress

__all__ = ["Gaps", "Progress", "Result", "rollout"]
