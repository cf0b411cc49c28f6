"""The parts of a rollout: feedback, noise and quantiles."""
