"""Digests of ids and labels, by which a result is known to be up to date."""

import hashlib

import numpy as np

_RUN = 1 << 18


def digest(*vectors: np.ndarray) -> str:
    """Return a hash of the values of some vectors. Results store it, so it must never change."""
    content = hashlib.sha256()
    for vector in vectors:
        for start in range(0, len(vector), _RUN):
            part = vector[start : start + _RUN]
            is_text = part.dtype.kind == "T"
            content.update(ascii(part.tolist()).encode() if is_text else part.tobytes())
        content.update(vector.dtype.kind.encode())
    return content.hexdigest()[:32]
