"""What a check is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from l1dist.errors import InputError, L1DistError


@dataclass(frozen=True)
class Check:
    """A judgement on which a job stops, unless the user passes `--allow NAME`."""

    name: str  # several checks may share one, and are then allowed together
    # When it runs: the type of the record of evidence that a job hands over at that stage.
    stage: type
    find: Callable[[Any], str | None]  # from the evidence to the cause and the remedy, if it fails
    error: type[L1DistError] = InputError  # what is raised, which decides the exit code
