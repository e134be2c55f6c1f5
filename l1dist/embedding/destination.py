"""The file that an embed job writes, and the vectors that it keeps from the last one."""

from dataclasses import dataclass

from l1dist.embedding.encoder import Encoder
from l1dist.embedding.text_rows import TextRows, keys_of, stripped_texts
from l1dist.embedding.vector_store import VectorStore
from l1dist.errors import InputError, SettingsError
from l1dist.io import embedded, parquet
from l1dist.store import files
from l1dist.store.model_identity import ModelIdentity


def checked_path(output: str, source: str | None, role: str) -> str:
    """Return the absolute path of `output`, which messages call `role`.

    `source` is the path of the input, unless that is a frame.
    """
    path = files.absolute(output)
    if not path.lower().endswith(parquet.SUFFIXES):
        raise SettingsError(f"embed writes Parquet; end the name {output} in .parquet")
    if source is not None and files.holds(source, path):
        raise InputError(f"{role} {path} is, or is inside, the input; choose another {role}")
    return path


@dataclass(frozen=True)
class Destination:
    path: str
    model: ModelIdentity  # of the vectors that will be written
    last: embedded.Provenance | None  # of the file that is there, if its vectors can be kept

    @classmethod
    def open(cls, path: str, model: ModelIdentity, role: str, *, overwrite: bool) -> "Destination":
        """Refuse to replace anything but vectors of the same model, unless told to `overwrite`."""
        last = embedded.provenance(path)
        if last and last.model.same_as(model):
            return cls(path, model, last)
        if overwrite or not files.exists(path):
            return cls(path, model, None)
        if last is None:
            raise InputError(
                f"{role} {path} holds what embed did not write; add --overwrite to replace it, or "
                f"choose another {role}"
            )
        raise InputError(
            f"{role} {path} holds vectors of {last.model.described()}, and the model or its "
            "prompt has changed since; add --overwrite to embed all texts again, or choose "
            f"another {role} or that --model and --prompt"
        )

    def has_table(self, rows: TextRows) -> bool:
        """Return whether the last file was made from these rows, under this model's name."""
        last = self.last
        if last is None or last.model.name != self.model.name:
            return False
        return last.table == rows.fingerprint and last.text == rows.text

    def is_current(self, rows: TextRows) -> bool:
        """Return whether the file is known to need no change, without reading its vectors."""
        return self.last is not None and self.last.reads_whole and self.has_table(rows)

    def reuse(self, store: VectorStore, encoder: Encoder) -> None:
        """Add to `store` those vectors of the last file that `encoder` would give again."""
        if self.last is None:
            return
        for column, vectors in embedded.read(self.path, self.last.text):
            texts = stripped_texts(column, self.path)
            keys = keys_of(texts)
            if self.last.reads_whole:
                store.add(keys, vectors)
            else:
                is_right = encoder.fits_one_window(texts) & encoder.can_read(texts)
                store.add(keys[is_right], vectors[is_right])

    def write(self, rows: TextRows, store: VectorStore, sources: list[str]) -> None:
        """Replace the file in one step. It is made no more open to others than `sources` are."""
        made = embedded.Provenance(
            self.model, rows.text, rows.schema.names, rows.fingerprint, store.unreadable_rows
        )
        with files.replacing(self.path, sources) as path:
            embedded.write(path, made, rows.schema, store.beside_rows())
