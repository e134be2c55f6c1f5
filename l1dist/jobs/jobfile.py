"""The reader of TOML job files and their `--set` overrides."""

import datetime
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from l1dist.errors import InputError, SettingsError
from l1dist.io.decoding import open_text
from l1dist.settings import OPTIONS, Settings, make_settings, unknown_key

# Every key that a file may have. Those of the table [dask] are written as `dask.workers`.
_KEYS = ["job", "json"]
_KEYS += [f"dask.{name}" if option.dask else name for name, option in OPTIONS.items()]
_PATH_KEYS = {name for name, option in OPTIONS.items() if option.path}
# `--set` takes the values of these keys as text, even if they look like numbers or dates.
_TEXT_KEYS = {
    "id_column",
    "label_column",
    "vector_column",
    "unlabelled",
    "keep",
    "prompt",
    "annotator_model",
}
_TEXT_KEYS |= _PATH_KEYS
# These may name a column or a model instead of a path, so the job also needs them as written.
_PATH_OR_NAME_KEYS = ("ids", "text", "model")
_BACKSLASH_REMEDY = "write a path with /, or between single quotes if it has backslashes"


class JobFile(NamedTuple):
    """What a job file asks for."""

    settings: Settings
    as_json: bool  # its key `json`


def load(
    path: str, overrides: Sequence[str] = (), keywords: Mapping[str, Any] | None = None
) -> JobFile:
    """Read a job file, apply overrides of the form KEY=VALUE, and return the checked job.

    `keywords` are overrides by the names of the options, as Python gives them.
    Relative paths start at the file's folder, also those in the overrides.
    """
    values = _with_dotted_keys(_read_toml(path))
    for override in overrides:
        _apply_override(values, override)
    for name, value in (keywords or {}).items():
        _apply_keyword(values, name, value)
    for key in values:
        _check_key(key, path)
    as_json = values.pop("json", False)
    if not isinstance(as_json, bool):
        raise SettingsError(f"{path}: json = {as_json!r}: write true or false")

    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    key_of_setting = {key.removeprefix("dask."): key for key in values}
    given = {name: values[key] for name, key in key_of_setting.items()}
    for name in _PATH_KEYS.intersection(given):
        given[name] = _resolved(given[name], path, today)
    settings = make_settings(given, source=path, names=key_of_setting)
    settings._written.update({key: values[key] for key in _PATH_OR_NAME_KEYS if key in values})
    settings._home = os.path.dirname(os.path.abspath(path))
    return JobFile(settings, as_json)


def _read_toml(path: str) -> dict[str, Any]:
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
        raise SettingsError(f"{path} is not TOML ({error}); {_toml_remedy(text)}") from None


def _toml_remedy(text: str) -> str:
    """Return the likeliest remedy for a text that is not valid TOML."""
    if re.search(r'"[^"\n]*\\', text):  # a backslash after a double quote
        return _BACKSLASH_REMEDY
    if re.search("[\u00a0\u2018-\u201f]", text):
        return "type plain quotes and spaces in place of curly and no-break ones"
    return "correct it"


def _with_dotted_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Return the file's values with the table [dask] replaced by keys such as `dask.workers`."""
    if not isinstance(table.get("dask"), dict):
        return table
    dask = table.pop("dask")
    return {f"dask.{key}": value for key, value in dask.items()} | table


def _apply_override(values: dict[str, Any], override: str) -> None:
    """Set a key in `values`. An empty value removes the key, so that its default holds."""
    if "=" not in override:
        raise SettingsError(f"--set {override}: write KEY=VALUE, such as dask.workers=8")
    key, text = (part.strip() for part in override.split("=", 1))
    if not text and key in _KEYS:
        values.pop(key, None)
    else:
        values[key] = _override_value(key, text)


def _apply_keyword(values: dict[str, Any], name: str, value: Any) -> None:
    """Set an option in `values`. None removes it, so that its default holds."""
    key = f"dask.{name}" if f"dask.{name}" in _KEYS else name
    if value is None and key in _KEYS:
        values.pop(key, None)
    else:
        values[key] = _as_in_toml(value)


def _as_in_toml(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_in_toml(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _override_value(key: str, text: str) -> Any:
    """Return the text as a TOML value, or else unchanged, so that a shell needs no extra quotes."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text
    if key not in _TEXT_KEYS or isinstance(value, str):
        return value
    if isinstance(value, list) and key in OPTIONS and OPTIONS[key].repeats:
        return value
    return text


def _check_key(key: str, path: str) -> None:
    if key in _KEYS:
        return
    if f"dask.{key}" in _KEYS:
        raise SettingsError(f"{path}: {key} belongs in the [dask] table; write dask.{key}")
    name = key.removeprefix("dask.")
    if name in _KEYS:
        raise SettingsError(f"{path}: {name} is not a [dask] key; move it above that table")
    raise SettingsError(f"{path}: {unknown_key(key, _KEYS)}")


def _resolved(value: Any, job_path: str, today: str) -> Any:
    """Return a path, or a list of paths, with `~` and `{date}` filled in and made absolute."""
    if isinstance(value, list):
        return [_resolved(item, job_path, today) for item in value]
    if not isinstance(value, str) or not value:
        return value  # `Settings` will refuse it
    if re.search(r"[\b\t\n\f\r]", value):  # as in "data\new.csv"
        raise SettingsError(f"{job_path}: {value!r} has a control character; {_BACKSLASH_REMEDY}")
    value = os.path.expanduser(value.replace("{date}", today))
    if "://" in value:
        return value
    folder = os.path.dirname(os.path.abspath(job_path))
    return os.path.join(folder, value)
