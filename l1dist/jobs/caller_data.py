"""Inputs that a Python caller holds in memory, in place of paths."""

from dataclasses import dataclass
from typing import Any

from l1dist.labels.given import GivenLabels


@dataclass(frozen=True)
class CallerData:
    """Each field replaces the setting of its name, which is then only a name for messages."""

    input: Any = None  # `Features` or a `GivenGraph`; for `embed`, a table
    ids: Any = None
    text: Any = None
    classes: Any = None
    names: Any = None
    annotator: Any = None  # a callable
    # These two have an entry for each source in the setting, which is None where that is a path.
    labels: tuple[Any, ...] = ()
    audit: tuple[Any, ...] = ()

    # An estimator warns where a job would stop, and keeps the solver's own floating-point types.
    is_estimator: bool = False
    given: GivenLabels | None = None  # an estimator's labels, which it has read already
    dense_arrays: tuple[str, ...] = ()  # the n × c arrays that an estimator wants stored
