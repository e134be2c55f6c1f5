"""How the rows of a job are known again in a result: by id, by index, or by position."""

from dataclasses import dataclass

import numpy as np

from l1dist.errors import InputError
from l1dist.io import ids as row_ids
from l1dist.io.digests import digest
from l1dist.store.results import Result


@dataclass(frozen=True)
class RowNames:
    count: int
    ids: np.ndarray | None = None
    index: np.ndarray | None = None  # AnnData's own, which is kept only if there are no ids

    def places_in(self, result: Result, option: str) -> np.ndarray:
        """Return each row's place in `result`, or −1. `option` is the one that named the result."""
        if self.ids is not None:
            places = self._places_by_id(self.ids, result)
            if (places < 0).all():
                raise InputError(
                    f"{result.path} has none of this input's ids; check --ids and {option}"
                )
            return places
        if self.index is not None and result.has("index"):
            places = row_ids.find(self.index, result.read("index"))
            found = places[places >= 0]
            if 0 < len(found) == len(np.unique(found)):
                return places
        places = np.arange(self.count, dtype=np.int32)
        places[result.rows :] = -1
        return places

    def _places_by_id(self, ids: np.ndarray, result: Result) -> np.ndarray:
        if result.rows == self.count and result.fingerprints.get("ids") == digest(ids):
            return np.arange(self.count, dtype=np.int32)
        # The result's ids are read a chunk at a time. Those that are gone go to a spare last place.
        places = np.full(self.count + 1, -1, np.int32)
        start = 0
        for rows in row_ids.find_each(result.chunks("ids"), ids):
            places[rows] = np.arange(start, start + len(rows))
            start += len(rows)
        return places[:-1]
