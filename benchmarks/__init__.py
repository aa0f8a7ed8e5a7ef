"""Timings of every feature beside a peer or a stated baseline: `python -m benchmarks`."""
