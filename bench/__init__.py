"""Benchmarks. Run each as `python -m bench.NAME`."""
