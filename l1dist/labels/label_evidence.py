"""How well labels fit the rows that they were joined to.

Some tables can be read in two ways. Rows that are near each other tend to share a label only under
the right one, so the agreement of each labelled row with its nearest one tells which is meant.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from l1dist.io.features import Features

# At most so many rows are read, from at most so many blocks of the input.
SAMPLE_ROWS = 2000
SAMPLE_BLOCKS = 8


@dataclass(frozen=True)
class Agreement:
    """How often a labelled row has the label of its nearest one. The default is no evidence."""

    kappa: float = 0.0  # Cohen's κ: 0 at chance, and 1 if they always agree
    z: float = 0.0  # the number of standard errors above chance

    @property
    def clear(self) -> bool:
        """Whether the agreement is too high to be chance."""
        return self.z > 3

    def beats(self, other: "Agreement") -> bool:
        """Return whether this agreement is clear, and more than twice the other."""
        return self.clear and self.kappa > 2 * other.kappa


def read_some(features: Features, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read a sample of the ascending `rows`. Returns its positions in `rows`, and its features."""
    random = np.random.default_rng(0)
    block_of = rows // features.block_rows
    blocks = np.sort(random.permutation(np.unique(block_of))[:SAMPLE_BLOCKS])
    candidates = np.flatnonzero(np.isin(block_of, blocks))
    chosen = np.sort(random.permutation(candidates)[:SAMPLE_ROWS])

    parts = [np.empty((0, features.shape[1]))]
    for block in blocks:
        start, stop = features.blocks[block]
        in_block = chosen[block_of[chosen] == block]
        part = features.read(start, stop)[rows[in_block] - start]
        if sparse.issparse(part):
            part = part.toarray()
        parts.append(np.asarray(part, np.float64))
    return chosen, np.nan_to_num(np.concatenate(parts), posinf=0, neginf=0)


def agreement(features: Features | None, rows: np.ndarray, codes: np.ndarray) -> Agreement:
    """Return the agreement, on a sample, if `rows[i]` has the class `codes[i]`.

    Negative rows are left out, and a repeated row counts once. Without features there is none.
    """
    from sklearn.neighbors import NearestNeighbors

    rows, first = np.unique(rows, return_index=True)
    is_known = rows >= 0
    rows = rows[is_known]
    codes = codes[first[is_known]]
    if features is None or len(rows) < 4:
        return Agreement()

    chosen, points = read_some(features, rows)
    codes = codes[chosen]
    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(points - points.mean(axis=0))
    nearest = search.kneighbors(return_distance=False)[:, 0]
    observed = (codes == codes[nearest]).mean()

    count = len(codes)
    _, sizes = np.unique(codes, return_counts=True)
    chance = (sizes * (sizes - 1)).sum() / (count * (count - 1))
    if not 0 < chance < 1:
        return Agreement()
    standard_error = np.sqrt(chance * (1 - chance) / count)
    gain = observed - chance
    return Agreement(kappa=gain / (1 - chance), z=gain / standard_error)


def agreement_of_lines(features: Features | None, rows: np.ndarray, codes: np.ndarray) -> Agreement:
    """Return the agreement of a table's lines, leaving out those without a label (code −1)."""
    is_labelled = codes >= 0
    return agreement(features, rows[is_labelled], codes[is_labelled])
