"""The group of all commands."""

import click

from l1dist.cli import job_commands, result_commands


@click.group(
    commands=[*job_commands.COMMANDS, *result_commands.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="l1dist")
def cli() -> None:
    """Cluster or label millions of embeddings with the l1-norm graph method, on Dask."""
