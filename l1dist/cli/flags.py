"""The flags that commands share. A job's flags are made from the fields of `Settings`."""

from typing import Any

import click

from l1dist.settings import OPTIONS, REQUIRED, Settings

# These settings are positional arguments. Each of the others has a flag.
ARGUMENTS = ("result", "input", "output")
FLAG_NAMES = {name: "--" + name.replace("_", "-") for name in OPTIONS if name not in ARGUMENTS}

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print one line of JSON on stdout."
)
set_flag = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the file."
)


def job_parameters(job: str) -> list[click.Parameter]:
    """Return the arguments and flags of a job's command."""
    parameters: list[click.Parameter] = []
    for name, option in OPTIONS.items():
        if job not in option.jobs:
            continue
        if name in ARGUMENTS:
            parameters.append(click.Argument([name]))
        else:
            parameters.append(_flag(name, required=REQUIRED.get(job) == (name,)))
    return parameters


def dask_flags() -> list[click.Parameter]:
    """Return the flags that say where a job runs."""
    return [_flag(name) for name, option in OPTIONS.items() if option.dask]


def given_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values of the flags that were used, with a list for a flag that may repeat."""
    given = {}
    for name, value in values.items():
        if value not in (None, False, ()):
            given[name] = list(value) if isinstance(value, tuple) else value
    return given


def _flag(name: str, *, required: bool = False) -> click.Option:
    """Return the flag for a setting. Its value stays text, which `Settings` checks and converts."""
    option = OPTIONS[name]
    field = Settings.model_fields[name]
    if field.annotation is bool:
        return click.Option([FLAG_NAMES[name]], is_flag=True, help=option.help)
    help_text = option.help
    if field.default not in (None, (), []):
        help_text += f" Default: {field.default}."
    return click.Option(
        [FLAG_NAMES[name]],
        metavar=option.metavar,
        required=required,
        multiple=option.repeats,
        help=help_text,
    )
