"""Networks that are not chains, beside peers that run the same modules."""

from benchmarks.cases.base import Row
from benchmarks.cases.rollout import RolloutRow
from benchmarks.cases.training import TrainingRow
from benchmarks.workloads.graphs import ROLLOUTS, TRAINING
from benchmarks.workloads.training import Training


def _training(job: Training) -> Row:
    peers = ("JAX", "torch", "torch vmap" if job.models > 1 else "torch.compile")
    return TrainingRow(
        section="training of graphs", name=job.name, models=job.models, peers=peers, job=job
    )


def rows() -> list[Row]:
    rollouts = [RolloutRow(section="rollout of graphs", name=x.label, workload=x) for x in ROLLOUTS]
    return [*rollouts, *map(_training, TRAINING)]
