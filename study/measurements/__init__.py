"""Measurements that need a dataset, trained weights or much time.

Their results are committed, so the notebooks need none of these. Each measurement is a module with
a `run_measurement` function, and has the name that `fishlib study measure` or `trial` takes.
"""
