"""What the whole-job benchmarks share: stored inputs, scoring, and a command line of cases."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import zarr
from sklearn.metrics import normalized_mutual_info_score

from benchmarks import datasets
from benchmarks.measure import L1DIST, Measured, measure


@dataclass(frozen=True)
class Bench:
    data: Path
    fashion: Path
    work: Path

    def load(self, name: str) -> datasets.Dataset:
        return datasets.load(name, self.data, fashion_folder=self.fashion, work_folder=self.work)

    def save(self, name: str, values: np.ndarray) -> Path:
        """As a Zarr array with the default codec, in chunks of about 13 MB."""
        path, rows = self.work / f"{name}.zarr", min(65_536, 13_200_000 // values[:1].nbytes)
        shape = {"shape": values.shape, "chunks": (rows, *values.shape[1:]), "dtype": values.dtype}
        array = zarr.create_array(path, **shape, overwrite=True)
        for start in range(0, len(values), rows):
            array[start : start + rows] = values[start : start + rows]
        return path

    def stored(self, name: str) -> Path:
        path = self.work / f"{name}.zarr"
        if not path.exists():
            self.save("partial", self.load(name).X).rename(path)
        return path

    def labels(self, name: str, per_class: int = 100, seed: int = 0, wrong: float = 0.0) -> Path:
        return self.save("given", datasets.draw_labels(self.load(name).y, per_class, seed, wrong))

    def fresh(self, name: str = "result") -> Path:
        """A path with no result and no saved work."""
        for path in self.work.glob(f"out-{name}.zarr*"):
            shutil.rmtree(path)
        return self.work / f"out-{name}.zarr"

    def score(self, name: str, output: Path, given: Path | None = None) -> dict:
        """NMI, or accuracy on the rows without a given label."""
        y, labels = self.load(name).y, read(output / "labels")
        if given is None:
            return {"nmi": round(normalized_mutual_info_score(y, labels), 4)}
        return {"accuracy": round(float((labels == y)[read(given) < 0].mean()), 4)}

    def checkout(self) -> tuple[str, ...]:
        """The command of another version of l1dist, which is in `checkout` in the work folder."""
        other = (self.work / "checkout").resolve(strict=True)
        return "env", f"--chdir={other}", f"PYTHONPATH={other}", *L1DIST

    def run(self, job: str, source: Path, output: Path, *flags: object) -> Measured:
        return measure(*L1DIST, job, source, output, "--json", *flags)


def read(path: Path) -> np.ndarray:
    return zarr.open_array(path, mode="r")[:]


def command(cases: list[Callable[[Bench], dict]], help: str) -> click.Command:
    """Runs the named cases, or all, and prints each one's figures as a line of JSON."""
    named = {case.__name__.replace("_", "-"): case for case in cases}
    folder = click.Path(file_okay=False, path_type=Path, resolve_path=True)

    @click.command(help=help)
    @click.argument("data_folder", type=folder)
    @click.argument("chosen", nargs=-1, type=click.Choice(list(named)))
    @click.option("--fashion-folder", type=folder, default=datasets.FASHION_FOLDER)
    @click.option("--work-folder", type=folder, default=datasets.WORK_FOLDER)
    def main(data_folder: Path, chosen: tuple, fashion_folder: Path, work_folder: Path) -> None:
        work_folder.mkdir(parents=True, exist_ok=True)
        for name in chosen or named:
            figures = named[name](Bench(data_folder, fashion_folder, work_folder))
            click.echo(json.dumps({name: figures}))

    return main
