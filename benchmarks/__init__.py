"""Timings of bigpca beside its peers. ``python -m benchmarks --help`` lists the suites. Linux only."""
