"""Printing safely. A command's answer goes to stdout, and everything else to stderr."""

import json
import re
from typing import Any, NamedTuple

import click

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline


class Printout(NamedTuple):
    """A command's answer in both of its forms."""

    data: dict[str, Any]  # printed under --json
    text: str  # printed otherwise


def show(printout: Printout, *, as_json: bool) -> None:
    """Print a command's answer on stdout."""
    if as_json:
        click.echo(json.dumps(printout.data))
    else:
        click.echo(printable(printout.text))


def tell(message: str) -> None:
    """Print a message on stderr."""
    click.echo(printable(message), err=True)


def printable(text: str) -> str:
    """Return text without the secrets of URLs, and with control characters written as escapes.

    Otherwise a label or an id could send commands to the terminal.
    """
    from l1dist.store.files import redact

    return _CONTROL_CHARACTER.sub(_escaped, redact(text))


def _escaped(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()
