"""The pipeline without Dagster: the data folder, the cache, and for each stage its inputs and its work."""
