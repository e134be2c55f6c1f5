"""What a user starts: the Python functions, job files, the demo, progress and reports."""
