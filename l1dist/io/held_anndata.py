"""The rows of an AnnData object that a Python caller holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.errors import InputError
from l1dist.io.features import Features


def is_anndata(X: Any) -> bool:
    return hasattr(X, "obsm") and hasattr(X, "obs")


@dataclass(frozen=True)
class HeldMatrix(Features):
    """A matrix of an AnnData. If it is sparse or on disk, only a block at a time is made dense."""

    matrix: Any

    def read(self, start: int, stop: int) -> np.ndarray:
        block = self.matrix[start:stop]
        if hasattr(block, "compute"):
            block = block.compute()
        return block.toarray() if sparse.issparse(block) else np.asarray(block)


def held_matrix(cells: Any, member: str) -> HeldMatrix:
    """Return the matrix that a path would call `member`, such as `X` or `obsm/X_pca`.

    Its features have their genes' names, unless it is in `obsm`.
    """
    group, _, name = member.partition("/")
    genes = cells.var_names
    if group == "X":
        matrix = cells.X
    elif group == "raw":
        matrix = getattr(cells.raw, "X", None)
        genes = getattr(cells.raw, "var_names", ())
    else:
        matrix = getattr(cells, group).get(name)
    if matrix is None:
        raise InputError(
            f"the AnnData has no {member}, from which the result was made; add it, or pass "
            "another matrix as a DataFrame whose columns are the genes"
        )
    if hasattr(matrix, "iloc"):
        matrix = matrix.to_numpy()
    names = None if group == "obsm" else tuple(map(str, genes))
    return HeldMatrix(f"the AnnData's {member}", matrix.shape, matrix.dtype, 1, matrix, names=names)
