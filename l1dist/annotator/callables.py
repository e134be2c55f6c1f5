"""An annotator that is a Python function of a DataFrame."""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from l1dist.annotator.questions import Question, Reply
from l1dist.annotator.replies import ReplyReader
from l1dist.errors import InputError, L1DistError, SettingsError, TemporaryError, brief


class FunctionAnnotator:
    """An `Annotator`. The function is called in the job's own thread."""

    # A kill loses the replies of one call, so a call is small.
    rows_per_call = 32
    calls_at_once = 1

    def __init__(self, function: Callable[[pd.DataFrame], Any], reader: ReplyReader) -> None:
        if not callable(function):
            raise SettingsError(
                f"annotator is a {type(function).__name__}; give a URL, MODULE:FUNCTION or a "
                "callable"
            )
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._function = function
        self._reader = reader

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        frame = pd.DataFrame(
            [{"id": each.id, "text": each.text or "", **each.kept} for each in questions]
        )
        try:
            values = _as_list(self._function(frame))
        except L1DistError:
            raise
        except (ConnectionError, TimeoutError) as error:
            raise TemporaryError(
                f"the annotator {self.name} raised {brief(repr(error))}; run the same command "
                "again, which keeps the replies so far"
            ) from error
        except Exception as error:
            raise InputError(
                f"the annotator {self.name} raised {brief(repr(error))}; correct it, and run the "
                "same command again, which keeps the replies so far"
            ) from error
        if values is None or len(values) != len(questions):
            returned = "no list" if values is None else f"{len(values):,} replies"
            raise InputError(
                f"the annotator {self.name} returned {returned} for {len(questions):,} rows; "
                "return a class name or None for each row, in their order"
            )
        return [self._reply(value) for value in values]

    def close(self) -> None:
        """A function has nothing to release."""

    def _reply(self, value: Any) -> Reply:
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return Reply("", None)
        return Reply(str(value), self._reader.of_value(value))


def _as_list(returned: Any) -> list[Any] | None:
    """Return the values of a list, an array, a Series or a generator, and None for other things."""
    if isinstance(returned, str | bytes | Mapping | set | pd.DataFrame):
        return None
    return list(returned) if isinstance(returned, Iterable) else None


def load_function(name: str, folder: str) -> Any:
    """Return the object named MODULE:FUNCTION. The module is installed, or lies in `folder`."""
    if ":" not in name:
        raise SettingsError(
            f"annotator = {name!r}: write a URL such as http://127.0.0.1:8000/v1, or "
            "MODULE:FUNCTION"
        )
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise SettingsError(
            f"annotator = {name!r} cannot be loaded ({brief(repr(error))}); write MODULE:FUNCTION, "
            f"with a module that is installed or lies in {folder}, or a URL that starts with http"
        ) from error
