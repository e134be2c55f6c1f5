import os

from hypothesis import settings

from tests.browser import page  # noqa: F401

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("DASK_SCHEDULER_ADDRESS", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
