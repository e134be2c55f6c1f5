"""What the command line adds to the jobs: job files, plan, status, the demo and progress."""
