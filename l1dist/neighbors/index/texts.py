"""The rows' texts during a build: saving them for the tasks, and turning them into coordinates.

The driver copies the texts to scratch, since they may be in its memory or in a file that only it
can reach. Tasks do all the work on them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from l1dist.io.text import Text
from l1dist.neighbors import terms, words
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.scanner import Block, Sample, Scan
from l1dist.neighbors.search import exact_search
from l1dist.neighbors.space import Space
from l1dist.store import concurrency, files, packs
from l1dist.store.packs import Section, section

if TYPE_CHECKING:
    import pyarrow as pa

Array = np.ndarray

# Besides each block's texts, scratch has those of the scan's sample, and those for the lexicon.
_SAMPLE = "sample"
_CORPUS = "corpus"


def save_texts(build: Build, scan: Scan) -> None:
    """Save the texts of each block and of two samples, on the driver."""
    import pyarrow as pa

    assert scan.text is not None
    random = np.random.default_rng(build.seed)
    corpus_size = min(words.SAMPLED_TEXTS, build.rows)
    corpus_rows = np.sort(random.choice(build.rows, corpus_size, replace=False))
    lengths = [block.stop - block.start for block in scan.blocks]
    sample_parts = []
    corpus_parts = []
    with concurrency.writing_together():
        for block, texts in zip(scan.blocks, in_runs(scan.text, lengths), strict=True):
            write_texts(_path(build, block.start), texts)
            sample_parts.append(texts.take(_inside(block, scan.sampled)))
            corpus_parts.append(texts.take(_inside(block, corpus_rows)))
    write_texts(_path(build, _SAMPLE), pa.concat_arrays(sample_parts))
    corpus = pa.concat_arrays(corpus_parts).take(random.permutation(corpus_size))
    write_texts(_path(build, _CORPUS), corpus)


def in_runs(text: Text, lengths: list[int]) -> Iterator[pa.Array]:
    """Yield the texts, as far as each is read, in consecutive runs of these numbers of rows."""
    import pyarrow as pa

    runs = text.runs()
    waiting = pa.array([], pa.large_string())
    for count in lengths:
        while len(waiting) < count:
            waiting = pa.concat_arrays([waiting, *terms.shortened(next(runs)).chunks])
        yield waiting[:count]
        waiting = waiting[count:]


def _inside(block: Block, rows: Array) -> Array:
    """Return the positions in a block of those of the ascending input `rows` that it has."""
    first, last = np.searchsorted(rows, [block.start, block.stop])
    return rows[first:last] - block.start


def _path(build: Build, name: int | str) -> str:
    return files.join(build.folder, "texts", f"{name}.pack")


def write_texts(path: str, texts: pa.Array) -> None:
    """Save large strings in a pack."""
    data, offsets = terms.buffers(texts)
    packs.write(path, [section(data=data, offsets=offsets)])


def read_texts(path: str) -> pa.Array:
    """Return the strings that `write_texts` has saved."""
    import pyarrow as pa

    saved = packs.read(path)
    buffers = [None, pa.py_buffer(saved["offsets"]), pa.py_buffer(saved["data"])]
    return pa.Array.from_buffers(pa.large_string(), len(saved["offsets"]) - 1, buffers)


def with_fitted_words(build: Build, space: Space, sample: Sample) -> Space:
    """Return the space with word coordinates if the texts call for them, and else unchanged.

    It also broadcasts their lexicon.
    """
    if not build.reads_texts:
        return space
    sample = sample.head(words.REGRESSION_ROWS)
    texts = read_texts(_path(build, _SAMPLE)).take(sample.positions)
    points = space(sample.X).points.astype(np.float32) * np.float32(space.step or 1)
    corpus = read_texts(_path(build, _CORPUS))
    fitted = words.fit_words(corpus, points, texts, build.word_weight, build.seed)
    if fitted is None:
        return space
    build.broadcast("lexicon", Section(asdict(fitted.lexicon)))
    space = replace(
        space,
        word_weight=np.array(fitted.weight),
        word_slopes=fitted.slopes,
        word_residual=np.array(fitted.residual),
    )
    joined = space(sample.X, fitted.lexicon(texts)).points.astype(np.float32)
    share = _neighbour_distance(joined[:, : space.vector_dimensions]) / _neighbour_distance(joined)
    return replace(space, vector_share=np.array(share))


def _neighbour_distance(points: Array) -> float:
    """Return the usual squared distance from a point to its few nearest other points."""
    points = np.ascontiguousarray(points)
    queries = np.arange(min(len(points), 512))
    _, squared = exact_search(points[queries], points, min(len(points) - 1, 10), skip=queries)
    apart = squared[squared > 0]
    return float(np.median(apart)) if len(apart) else 1.0


def sample_words(build: Build, space: Space, sample: Sample) -> Array | None:
    """Return the word coordinates of rows of the scan's sample, or None if there are none."""
    return _coordinates(build, space, _SAMPLE, sample.positions)


def block_texts(build: Build, start: int) -> pa.Array | None:
    """Return the texts of the block that begins at `start`, or None if no words count."""
    if not (build.space().has_words and build.reads_texts):
        return None
    return read_texts(_path(build, start))


def block_words(build: Build, space: Space, start: int, rows: Array) -> Array | None:
    """Return the word coordinates of some rows of a block, or None if there are none.

    The block begins at the input row `start`, and `rows` has positions in it.
    """
    return _coordinates(build, space, start, rows)


def _coordinates(build: Build, space: Space, name: int | str, rows: Array) -> Array | None:
    if not (space.has_words and build.reads_texts):
        return None
    texts = read_texts(_path(build, name))
    return build.lexicon()(texts.take(rows))
