"""The commands that read a finished result."""

import functools
import json
from typing import Any

import click

from l1dist.cli.console import printable
from l1dist.errors import SettingsError


@click.command()
@click.argument("result")
@click.argument("file", metavar="FILE.html")
@click.option("--overwrite", is_flag=True, help="Replace a file that l1dist did not write.")
def report(result: str, file: str, overwrite: bool) -> None:
    """Write one self-contained HTML page about RESULT."""
    from l1dist.cli.report.content import write_report

    write_report(result, file, overwrite=overwrite)
    click.echo(printable(f"wrote {file}"), err=True)


@functools.cache
def _table_flags() -> list[click.Parameter]:
    """`--table`, and a flag for each option that a table takes. The table checks its value."""
    from l1dist.tables.catalogue import flag, tables

    listed = "\n".join(f"{name}: {table.help}" for name, table in tables().items())
    choice = click.Choice(list(tables()))
    about = f"Default: labels.\n\n\b\n{listed}"
    flags = [click.Option(["--table"], type=choice, default="labels", metavar="NAME", help=about)]
    for option in dict.fromkeys(key for table in tables().values() for key in table.options):
        fields = {name: t.options[option] for name, t in tables().items() if option in t.options}
        takers: dict[str, list[str]] = {}
        for name, field in fields.items():
            default = f" Default: {field.default}." if field.default else ""
            takers.setdefault(f"{field.description}{default}", []).append(name)
        about = " ".join(f"For {', '.join(names)}: {text}" for text, names in takers.items())
        kind = str(field.annotation)
        metavar = "N" if "int" in kind else "F" if "float" in kind else None
        is_flag = field.annotation is bool or None
        flags.append(click.Option([flag(option)], is_flag=is_flag, metavar=metavar, help=about))
    return [*flags]


class _Export(click.Command):
    """Loads the tables only when it is run, so that `l1dist --help` stays quick."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*_table_flags(), *super().get_params(ctx)]


@click.command(cls=_Export)
@click.argument("result")
@click.argument("file", metavar="FILE.csv|.xlsx|.parquet|.h5ad")
@click.option("--obs", metavar="NAME", help="Add the labels to the AnnData FILE as this column.")
@click.option("--overwrite", is_flag=True, help="Replace that column, or a file with work in it.")
def export(
    result: str, file: str, table: str, obs: str | None, overwrite: bool, **flags: Any
) -> None:
    """Write a table of RESULT to FILE, or its labels into an AnnData."""
    from l1dist.tables.catalogue import flag, validated
    from l1dist.tables.export import export
    from l1dist.tables.write_back import export_obs

    options = validated(table, flags)
    if obs is None:
        if file.lower().endswith(".h5ad"):
            raise SettingsError(f"{file} is an AnnData file; name the new column with --obs")
        rows = export(result, file, table, overwrite=overwrite, **options)
        click.echo(printable(f"wrote {rows:,} rows to {file}"), err=True)
        return
    others = ["table"] if table != "labels" else [key for key in options if key != "level"]
    if others:
        raise SettingsError(f"--obs writes every row's label; remove {flag(others[0])}")
    found, rows = export_obs(result, file, obs, overwrite=overwrite, **options)
    click.echo(printable(f"wrote {found:,} of the {rows:,} rows to obs/{obs} of {file}"), err=True)


@click.command(context_settings={"ignore_unknown_options": True})  # an id may start with a dash
@click.argument("result")
@click.argument("id")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON on stdout.")
def explain(result: str, id: str, as_json: bool) -> None:
    """Say why the row with this ID has its label in RESULT."""
    from l1dist.store import files, snapshots
    from l1dist.tables import explanation

    found = explanation.explain(snapshots.open_result(files.absolute(result)), id)
    click.echo(json.dumps(found) if as_json else printable(explanation.in_words(found)))


COMMANDS = (report, export, explain)
