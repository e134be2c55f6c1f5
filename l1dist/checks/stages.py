"""The evidence that the checks of several files share."""

from dataclasses import dataclass

from l1dist.io.row_names import RowNames
from l1dist.io.text import Text
from l1dist.labels.opening import JobLabels
from l1dist.settings import Settings
from l1dist.solve.previous import Previous
from l1dist.store.results import Result


@dataclass(frozen=True)
class OpenedLabels:
    """A label job that has read its labels, and has not yet scanned its rows."""

    settings: Settings
    labels: JobLabels
    rows: RowNames
    text: Text | None
    previous: Previous | None
    earlier: Result | None  # the previous result, or else the one at OUTPUT, which may be damaged
