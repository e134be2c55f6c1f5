"""The commands that read a result."""

import functools
from typing import Any

import click
from pydantic.fields import FieldInfo

from l1dist.cli.console import Printout, show, tell
from l1dist.cli.flags import json_flag
from l1dist.errors import SettingsError


@click.command()
@click.argument("result")
@json_flag
def status(result: str, as_json: bool) -> None:
    """Say whether RESULT is finished, running or interrupted."""
    from l1dist.cli import inspection

    show(inspection.status(result), as_json=as_json)


@click.command()
@click.argument("result")
@click.argument("file", metavar="FILE.html")
@click.option("--names", metavar="TABLE", help="Start from these earlier names of the clusters.")
@click.option("--overwrite", is_flag=True, help="Replace a file that l1dist did not write.")
def report(result: str, file: str, names: str | None, overwrite: bool) -> None:
    """Write one self-contained HTML page about RESULT."""
    from l1dist.report.writing import check_page_name, write_report
    from l1dist.store import files, snapshots
    from l1dist.tables.columns import LABELLING_JOBS

    check_page_name(file)
    opened = snapshots.open_result(files.absolute(result), LABELLING_JOBS)
    write_report(opened, file, names=names, overwrite=overwrite)
    tell(f"wrote {file}")


@functools.cache
def _table_flags() -> list[click.Parameter]:
    """Return `--table`, and a flag for each option that any table takes."""
    from l1dist.tables.catalogue import tables

    listing = "\n".join(f"{name}: {table.help}" for name, table in tables().items())
    table_flag = click.Option(
        ["--table"],
        type=click.Choice(list(tables())),
        default="labels",
        metavar="NAME",
        help=f"Default: labels.\n\n\b\n{listing}",  # \b keeps click from joining the lines
    )
    fields_by_option: dict[str, dict[str, FieldInfo]] = {}
    for name, table in tables().items():
        for option, field in table.options.items():
            fields_by_option.setdefault(option, {})[name] = field
    option_flags = [_option_flag(option, fields) for option, fields in fields_by_option.items()]
    return [table_flag, *option_flags]


def _option_flag(option: str, fields: dict[str, FieldInfo]) -> click.Option:
    """Return an option's flag, given its field in each table. The table checks the value."""
    from l1dist.tables.catalogue import flag

    tables_by_help: dict[str, list[str]] = {}
    for table, field in fields.items():
        text = str(field.description)
        if field.default:
            text += f" Default: {field.default}."
        tables_by_help.setdefault(text, []).append(table)
    help_text = " ".join(
        f"For {', '.join(names)}: {text}" for text, names in tables_by_help.items()
    )

    value_type = list(fields.values())[-1].annotation
    if value_type is bool:
        return click.Option([flag(option)], is_flag=True, help=help_text)
    metavar = None
    if "int" in str(value_type):
        metavar = "N"
    elif "float" in str(value_type):
        metavar = "F"
    return click.Option([flag(option)], metavar=metavar, help=help_text)


class _Export(click.Command):
    """A command that finds its flags only when it is run, since the tables are slow to import."""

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
        tell(f"wrote {rows:,} rows to {file}")
        return
    misplaced = ["table"] if table != "labels" else [key for key in options if key != "level"]
    if misplaced:
        raise SettingsError(f"--obs writes every row's label; remove {flag(misplaced[0])}")
    found, rows = export_obs(result, file, obs, overwrite=overwrite, **options)
    tell(f"wrote {found:,} of the {rows:,} rows to obs/{obs} of {file}")


@click.command(context_settings={"ignore_unknown_options": True})  # an id may start with a dash
@click.argument("result")
@click.argument("id")
@json_flag
def explain(result: str, id: str, as_json: bool) -> None:
    """Say why the row with this ID has its label in RESULT."""
    from l1dist.store import files, snapshots
    from l1dist.tables import explanation

    opened = snapshots.open_result(files.absolute(result))
    facts = explanation.explain(opened, id)
    show(Printout(facts, explanation.in_words(facts)), as_json=as_json)


COMMANDS = (status, report, export, explain)
