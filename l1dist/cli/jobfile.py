"""Reading a TOML job file and its `--set` overrides into settings."""

import datetime
import os
import tomllib
from collections.abc import Sequence
from typing import Any

from l1dist.errors import SettingsError
from l1dist.settings import OPTIONS, Settings, make_settings, unknown_key

_KEYS = ["job", "json", *(f"dask.{n}" if option.dask else n for n, option in OPTIONS.items())]
_PATHS = {name for name, option in OPTIONS.items() if option.path}
_TEXT = {"id_column", "label_column", "vector_column", "unlabelled", *_PATHS}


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
        value = os.path.expanduser(value.replace("{date}", today))
        return value if "://" in value else os.path.join(folder, value)

    flat = {key.removeprefix("dask."): value for key, value in values.items()}
    flat |= {key: resolved(flat[key]) for key in _PATHS & set(flat)}
    names = {key.removeprefix("dask."): key for key in values}
    settings = make_settings(flat, source=path, names=names)
    settings._written.update({key: values[key] for key in ("ids", "text") if key in values})
    return settings, as_json


def _parse(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise SettingsError(f"cannot read {path} ({error.strerror}); check the path") from None
    except ValueError as error:
        raise SettingsError(f"{path} is not UTF-8 TOML ({error}); correct it") from None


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
