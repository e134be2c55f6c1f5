"""Where work runs: in this process or on Dask. The only package that imports Dask."""
