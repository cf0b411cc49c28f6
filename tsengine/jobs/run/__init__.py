"""Running shards, within a memory budget, on threads or Dask."""
