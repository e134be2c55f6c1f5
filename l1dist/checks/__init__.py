"""Every judgement that can stop a job, each as a function from evidence to a message.

`check.py` defines a check, `catalogue.py` lists them all, and `verdicts.py` stops the job.
To add one, write a file that sets `CHECKS`, and name it in the catalogue.
"""
