"""The commands that read a finished result."""

from typing import Any

import click

from l1dist.cli.console import printable
from l1dist.errors import SettingsError


@click.command()
@click.argument("result")
@click.argument("file", metavar="FILE.html")
def report(result: str, file: str) -> None:
    """Write one self-contained HTML page about RESULT."""
    from l1dist.cli.report.content import write_report

    write_report(result, file)
    click.echo(printable(f"wrote {file}"), err=True)


@click.command()
@click.argument("result")
@click.argument("file", metavar="FILE.csv|.parquet|.h5ad")
@click.option(
    "--table",
    type=click.Choice(["labels", "suspects", "next", "classes", "novel", "changed"]),
    default="labels",
    help="Every row's label (default), given labels that seem wrong, rows to label next, each "
    "class's figures, typical rows of novel groups, or rows that differ from --previous.",
)
@click.option("--level", type=int, metavar="N", help="A level of --clusters auto; 0 is coarsest.")
@click.option("--for-review", is_flag=True, help="As a form to fill in and pass to --labels.")
@click.option("--obs", metavar="NAME", help="Add the labels to the AnnData FILE as this column.")
@click.option("--overwrite", is_flag=True, help="Replace that column, or a form that is filled in.")
def export(
    result: str, file: str, table: str, for_review: bool, obs: str | None, **options: Any
) -> None:
    """Write a table of RESULT as CSV or Parquet, or its labels into an AnnData."""
    from l1dist.tables.export import export, export_obs

    if obs is None:
        if file.lower().endswith(".h5ad"):
            raise SettingsError(f"{file} is an AnnData file; name the new column with --obs")
        rows = export(result, file, table, for_review=for_review, **options)
        click.echo(printable(f"wrote {rows:,} rows to {file}"), err=True)
        return
    if table != "labels" or for_review:
        raise SettingsError("--obs writes every row's label; remove --table and --for-review")
    found, rows = export_obs(result, file, obs, **options)
    click.echo(printable(f"wrote {found:,} of the {rows:,} rows to obs/{obs} of {file}"), err=True)


COMMANDS = (report, export)
