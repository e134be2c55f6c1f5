"""The tasks of an embed job. Each reads a pack of texts, and saves a pack of their vectors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from l1dist.embedding.loading import encoder_of
from l1dist.embedding.text_rows import KEY, keys_of
from l1dist.embedding.vector_store import VectorStore
from l1dist.errors import DamagedError
from l1dist.runtime.run import key_of
from l1dist.store import files, packs
from l1dist.store.model_identity import ModelIdentity
from l1dist.store.packs import Section

# A task takes seconds, which is all that a kill can lose, and has enough texts to fill batches.
TASK_TEXTS = 2048
TASK_CHARACTERS = 1 << 18


def save_texts(texts: Iterable[str], model: ModelIdentity, folder: str) -> list[str]:
    """Write a pack into `folder` for each task, and return the packs' paths."""
    paths = []
    for group in _groups(texts):
        paths.append(files.join(folder, f"{key_of(group)}.pack"))
        packs.write(paths[-1], [Section(meta={"texts": group, **model.to_record()})])
    return paths


def _groups(texts: Iterable[str]) -> Iterator[list[str]]:
    group: list[str] = []
    characters = 0
    for text in texts:
        group.append(text)
        characters += len(text)
        if len(group) == TASK_TEXTS or characters >= TASK_CHARACTERS:
            yield group
            group = []
            characters = 0
    if group:
        yield group


def embed_pack(path: str, folder: str, int8: bool, threads: int) -> None:
    """Embed the texts of a pack, and save their vectors in `folder`. This runs on a worker."""
    task = packs.read(path).meta
    model = ModelIdentity.from_record(task)
    assert model is not None
    encoded = encoder_of(model, int8=int8).encode(task["texts"], threads=threads)
    arrays = {"keys": keys_of(task["texts"]).view(np.uint8), "vectors": encoded.vectors}
    saved = Section(arrays, {"cut": encoded.cut, **model.to_record()})
    packs.write(files.join(folder, path.rpartition("/")[2]), [saved])


@dataclass(frozen=True)
class Collected:
    embedded: int  # how many texts got a vector
    cut: int  # how many of them were too long to be read whole


@dataclass
class SavedVectors:
    """The folder in which tasks leave their vectors, in this run or in one that was killed."""

    folder: str
    model: ModelIdentity
    _collected: set[str] = field(default_factory=set)

    def collect(self, store: VectorStore) -> Collected:
        """Add to `store` the packs that are new since the last call, and count their texts.

        A pack that is damaged, or that another model made, is deleted. Its texts are then missing.
        """
        embedded = 0
        cut = 0
        for name in files.names(self.folder):
            if name in self._collected or not name.endswith(".pack"):
                continue
            saved = self._usable(name)
            if saved is None:
                files.remove(files.join(self.folder, name))
                continue
            store.add(saved["keys"].view(KEY), saved["vectors"])
            self._collected.add(name)
            embedded += int(saved["vectors"].any(axis=1).sum())
            cut += saved.meta["cut"]
        return Collected(embedded, cut)

    def _usable(self, name: str) -> Section | None:
        try:
            saved = packs.read(files.join(self.folder, name))
        except DamagedError:
            return None
        made_by = ModelIdentity.from_record(saved.meta)
        return saved if made_by and made_by.same_as(self.model) else None
