"""Runs many jobs, in processes here or on a Dask cluster, and gathers the results of many replays into findings."""
