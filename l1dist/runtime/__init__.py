"""Where work runs: in this process or on Dask. This is the only package that imports Dask.

A job asks a `clusters.Site` for a `base.Runtime`, which is `base.InProcess` or `driver.OnDask`.
Its stages share a `run.Run`, and do their work through `tasks.run_tasks`.

- Starting a local cluster: `embedded`, `fork_server`, `private_dashboard` and `limits`.
- The driver's side of a cluster: `driver`, `connection`, `health` and `worker_supply`.
- Workers that somebody else started: `vetting`, `code_version`, `probes` and `teams`.
- The workers' side: `allocator`, and in a solve `transport`.
- Watching a job: `progress`, `forecast`, `plain_names`, `monitor` and `live_page`.
- Other uses of Dask: `collections` and `reduction`.
"""
