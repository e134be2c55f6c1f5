"""Checkpoints of a solve. They are stored by cell, so that any number of ranks can resume one.

Each rank saves its own cells. The driver then commits the checkpoint, by naming it in one file.
"""

import copy
from dataclasses import asdict, dataclass

from l1dist.models.problem import History, State
from l1dist.store import concurrency, files, packs
from l1dist.store.packs import Section

# Every file and folder of a checkpoint has a name that starts so.
PREFIX = "checkpoint"
POINTER = f"{PREFIX}.pack"


@dataclass(frozen=True)
class Checkpoint:
    """The state of a method at one of its pauses."""

    folder: str  # with a file of arrays for each cell
    history: History

    @property
    def steps(self) -> int:
        """How many steps of IRLS were taken before it."""
        return len(self.history.objective)

    def load(self, cells: range) -> State:
        """Return the state of the shard that has these cells."""
        parts = files.each(self.folder, packs.read, map(self._path, cells))
        if not parts:  # an empty shard still needs the arrays' names and types
            arrays = packs.read(self._path(0)).arrays
            parts = [Section({name: array[:0] for name, array in arrays.items()})]
        joined = {name: packs.joined(parts, name) for name in parts[0].arrays}
        return State(copy.deepcopy(self.history), joined)

    def save(self, cells: range, state: State) -> None:
        """Write the arrays of the shard that has these cells."""
        with concurrency.writing_together():
            for index, cell in enumerate(cells):
                own = slice(state.cells[index], state.cells[index + 1])
                part = Section({name: array[own] for name, array in state.arrays.items()})
                packs.write(self._path(cell), [part])

    def _path(self, cell: int) -> str:
        return files.join(self.folder, f"{cell}.pack")


def pointer(solve_folder: str) -> str:
    """Return the path of the file that names the committed checkpoint."""
    return files.join(solve_folder, POINTER)


def commit(solve_folder: str, checkpoint: Checkpoint) -> None:
    """Make a checkpoint the one to resume from, and delete the others."""
    packs.write(pointer(solve_folder), [Section(meta=asdict(checkpoint))])
    for name in files.names(solve_folder):
        if name.startswith(f"{PREFIX}-") and not checkpoint.folder.endswith(name):
            files.remove(files.join(solve_folder, name))


def committed(solve_folder: str) -> Checkpoint | None:
    """Return the checkpoint to resume from, if there is one."""
    if not files.is_file(pointer(solve_folder)):
        return None
    saved = packs.read(pointer(solve_folder)).meta
    name = saved["folder"].rsplit("/", 1)[1]  # scratch may have moved since
    return Checkpoint(files.join(solve_folder, name), History(**saved["history"]))
