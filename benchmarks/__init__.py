"""Speed beside the peers, on a CPU or a GPU. docs/benchmarks.md has the commands."""
