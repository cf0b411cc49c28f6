"""Speed beside the peers, on pytest-benchmark. `make bench` runs it."""
