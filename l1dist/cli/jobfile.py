"""Reading a TOML job file and its `--set` overrides into settings."""

import datetime
import os
import re
import tomllib
from collections.abc import Sequence
from typing import Any

from l1dist.errors import InputError, SettingsError
from l1dist.io.decoding import open_text
from l1dist.settings import OPTIONS, Settings, make_settings, unknown_key

_KEYS = ["job", "json", *(f"dask.{n}" if option.dask else n for n, option in OPTIONS.items())]
_PATHS = {name for name, option in OPTIONS.items() if option.path}
_TEXT = {"id_column", "label_column", "vector_column", "unlabelled", *_PATHS}
_BACKSLASHES = "write a path with /, or between single quotes if it has backslashes"


def load(path: str, overrides: Sequence[str] = ()) -> tuple[Settings, bool]:
    """The job's settings, and its `json` key. All paths, `--set` too, start at the file."""
    values = _flattened(_parse(path))
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise SettingsError(f"--set {override}: write KEY=VALUE, such as dask.workers=8")
        values[key] = _value(key, text)
        if not text and key in _KEYS:
            del values[key]
    for key in values:
        if f"dask.{key}" in _KEYS:
            raise SettingsError(f"{path}: {key} belongs in the [dask] table; write dask.{key}")
        if key.startswith("dask.") and key.removeprefix("dask.") in _KEYS:
            raise SettingsError(f"{path}: {key[5:]} is not a [dask] key; move it above that table")
        if key not in _KEYS:
            raise SettingsError(f"{path}: {unknown_key(key, _KEYS)}")
    as_json = values.pop("json", False)
    if not isinstance(as_json, bool):
        raise SettingsError(f"{path}: json = {as_json!r}: write true or false")
    folder = os.path.dirname(os.path.abspath(path))
    today = datetime.datetime.now(datetime.UTC).date().isoformat()

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(item) for item in value]
        if not (value and isinstance(value, str)):
            return value
        if re.search(r"[\b\t\n\f\r]", value):  # as in "data\new.csv"
            raise SettingsError(f"{path}: {value!r} has a control character; {_BACKSLASHES}")
        value = os.path.expanduser(value.replace("{date}", today))
        return value if "://" in value else os.path.join(folder, value)

    flat = {key.removeprefix("dask."): value for key, value in values.items()}
    flat |= {key: resolved(flat[key]) for key in _PATHS & set(flat)}
    names = {key.removeprefix("dask."): key for key in values}
    settings = make_settings(flat, source=path, names=names)
    settings._written.update(
        {key: values[key] for key in ("ids", "text", "model") if key in values}
    )
    return settings, as_json


def _parse(path: str) -> dict[str, Any]:
    try:
        with open_text(os.path.abspath(path), "save it as UTF-8") as file:
            text = "".join(line.rstrip("\r\n") + "\n" for line in file)
    except OSError as error:
        raise SettingsError(f"cannot read {path} ({error.strerror}); check the path") from None
    except InputError as error:
        raise SettingsError(str(error)) from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        remedy = "correct it"
        if re.search("[\u00a0\u2018-\u201f]", text):
            remedy = "type plain quotes and spaces in place of curly and no-break ones"
        if re.search(r'"[^"\n]*\\', text):
            remedy = _BACKSLASHES
        raise SettingsError(f"{path} is not TOML ({error}); {remedy}") from None


def _flattened(table: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(table.get("dask"), dict):
        return table
    return {f"dask.{key}": value for key, value in table.pop("dask").items()} | table


def _value(key: str, text: str) -> Any:
    """A TOML value, or else the text itself, so that a shell user needs no extra quotes."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text
    listed = isinstance(value, list) and key in OPTIONS and OPTIONS[key].repeats
    return text if key in _TEXT and not (isinstance(value, str) or listed) else value
