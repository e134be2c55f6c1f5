"""The jobs, and the one runner that takes any of them from its settings to its summary.

Start with `runner.py` and `job.py`. Each job is the file of its name: `graph`, `cluster`, `label`,
`predict` and `embed`. To add one, write such a file and name it in `settings.JOBS`.
"""
