"""On which night each row arrived, which tells the rows that an earlier form could have drawn."""

from dataclasses import dataclass

import numpy as np

from l1dist.io.digests import digest
from l1dist.io.row_names import RowNames
from l1dist.solve.previous import Previous
from l1dist.store import groups, results
from l1dist.store.packs import Section
from l1dist.store.results import Result

Array = np.ndarray

TABLE = "arrivals"


@dataclass(frozen=True)
class Arrivals:
    """The history of the rows, as far back as the chain of `--previous` goes."""

    stamps: list[str]  # of the rows of each night that changed them; the last is tonight's
    night: Array  # for each row, the index into `stamps` since which it has been there

    @classmethod
    def without_history(cls, ids: Array | None, rows: int) -> "Arrivals":
        """Returns the history of rows that are seen for the first time."""
        return cls([stamp_of_first(ids, rows)], np.zeros(rows, np.uint8))

    @classmethod
    def of_job(cls, rows: RowNames, previous: Previous | None) -> "Arrivals":
        """Returns the history of the job's rows, which continues that of its previous result."""
        if previous is None:
            return cls.without_history(rows.ids, rows.count)
        earlier = cls.of_result(previous.result)
        stamp = stamp_of_first(rows.ids, rows.count)
        if stamp == earlier.stamps[-1]:
            return earlier
        return earlier.followed_by(stamp, previous.places())

    @classmethod
    def of_result(cls, result: Result) -> "Arrivals":
        """Returns the stored history. A result whose rows never changed stores none."""
        if result.has_fitted and TABLE in groups.read(result.model(results.TABLES)).meta:
            stored = groups.read(result.model(results.TABLES, TABLE))
            return cls(stored.meta, stored["night"])
        return cls([stamp_of_result(result)], np.zeros(result.rows, np.uint8))

    def followed_by(self, stamp: str, places: Array) -> "Arrivals":
        """Returns the next night's history. `places` has each of its rows' place here, or −1."""
        tonight = len(self.stamps)
        night = self.night[places].astype(np.min_scalar_type(tonight))
        night[places < 0] = tonight
        return Arrivals([*self.stamps, stamp], night)

    def present_at(self, stamp: str) -> Array | None:
        """Returns the mask of the rows that were there on that night, or None if it is unknown."""
        nights = [night for night, known in enumerate(self.stamps) if known == stamp]
        return self.night <= nights[-1] if nights else None

    def as_table(self) -> Section:
        """Returns what a result stores."""
        return Section({"night": self.night}, self.stamps)


def stamp_of_first(ids: Array | None, count: int) -> str:
    """Returns the stamp of the first `count` rows: their number, and a digest of their ids."""
    return _stamp(count, None if ids is None else digest(ids[:count]))


def stamp_of_result(result: Result) -> str:
    """Returns the stamp of a result's rows, which its audit forms carry in the column `drawn`."""
    return _stamp(result.rows, result.record["fingerprint"].get("ids"))


def rows_in_stamp(stamp: str) -> int:
    """Returns how many rows there were."""
    return int(stamp.split("-")[1])


def _stamp(count: int, ids_digest: str | None) -> str:
    """It starts with a word, so that no spreadsheet takes it for a number or a date."""
    if ids_digest is None:
        return f"of-{count}-rows"
    return f"of-{count}-rows-{ids_digest[:12]}"
