"""A graph that SciPy saved as a sparse matrix, in an .npz file."""

import io
import math
import zipfile
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.errors import InputError, L1DistError
from l1dist.io.features import GivenGraph
from l1dist.io.format import Format
from l1dist.io.formats.npy import read_header
from l1dist.store import files


class NpzGraph(GivenGraph):
    """A sparse matrix of edge weights in a file."""

    def read(self) -> Any:
        data = files.read(self.path)
        try:
            matrix = sparse.load_npz(io.BytesIO(data))
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
        except MemoryError:
            raise
        except Exception as error:  # from zipfile, zlib, NumPy or SciPy
            raise _not_a_graph(self.path, str(error)) from None
        return matrix


def open_graph(path: str) -> NpzGraph:
    """Return the graph in a file, of which only the size is read yet."""
    fs, inner = files.filesystem(path)
    try:
        with fs.open(inner, "rb") as file, zipfile.ZipFile(file) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if not {"format", "shape", "data"} <= set(found):
                raise _not_a_graph(path, f"it holds the arrays {', '.join(found)}")
            rows = int(np.lib.format.read_array(archive.open("shape.npy"), allow_pickle=False)[0])
            shape = read_header(path, archive.open("data.npy"))[0]
    except Exception as error:
        if isinstance(error, L1DistError) or files.storage_error(error):
            raise
        raise _not_a_graph(path, str(error)) from None
    return NpzGraph(path, rows, math.prod(shape))


def _not_a_graph(path: str, reason: str) -> InputError:
    return InputError(
        f"{path} is not a SciPy sparse matrix ({reason}); save a graph with scipy.sparse.save_npz, "
        "and features as .npy or Zarr"
    )


FORMAT = Format(
    "a graph in .npz",
    matches=lambda location: location.is_file_called(".npz"),
    features=lambda location, _: open_graph(location.path),
)
