"""Where a table can be read in two ways, the rows show which is meant: near rows share labels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from l1dist.io.features import Features

SAMPLE_ROWS, SAMPLE_BLOCKS = 2000, 8


@dataclass(frozen=True)
class Agreement:
    """Cohen's κ between labelled rows and their nearest one, and its z-score against chance."""

    kappa: float = 0.0
    z: float = 0.0

    @property
    def clear(self) -> bool:
        return self.z > 3

    def beats(self, other: "Agreement") -> bool:
        return self.clear and self.kappa > 2 * other.kappa


def read_some(features: Features, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the ascending `rows`, from few blocks: its places in `rows`, and its values."""
    random = np.random.default_rng(0)
    block = rows // features.block_rows
    blocks = np.sort(random.permutation(np.unique(block))[:SAMPLE_BLOCKS])
    chosen = np.sort(random.permutation(np.flatnonzero(np.isin(block, blocks)))[:SAMPLE_ROWS])
    parts = [np.empty((0, features.shape[1]))]
    for at in blocks:
        start, stop = features.blocks[at]
        part = features.read(start, stop)[rows[chosen[block[chosen] == at]] - start]
        parts.append(np.asarray(part.toarray() if sparse.issparse(part) else part, np.float64))
    return chosen, np.nan_to_num(np.concatenate(parts), posinf=0, neginf=0)


def agreement(features: Features | None, rows: np.ndarray, codes: np.ndarray) -> Agreement:
    """On a sample of the `rows`, of which a negative one is left out. No features, no evidence."""
    from sklearn.neighbors import NearestNeighbors

    rows, first = np.unique(rows, return_index=True)
    rows, codes = rows[rows >= 0], codes[first][rows >= 0]
    if features is None or len(rows) < 4:
        return Agreement()
    chosen, X = read_some(features, rows)
    codes = codes[chosen]
    nearest = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(X - X.mean(0)).kneighbors()[1]
    counts, n = np.unique(codes, return_counts=True)[1], len(codes)
    chance = (counts * (counts - 1)).sum() / (n * (n - 1))
    if not 0 < chance < 1:
        return Agreement()
    gain = (codes == codes[nearest[:, 0]]).mean() - chance
    return Agreement(gain / (1 - chance), gain / np.sqrt(chance * (1 - chance) / n))
