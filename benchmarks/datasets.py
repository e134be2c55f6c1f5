"""The benchmark data sets, and the seeded draws of given labels."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits

WORK_FOLDER = Path(__file__).parent / "work"
# Where Debian's dataset-fashion-mnist puts the four idx files.
FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")

POINT_FILES = ("usps", "pendigits", "letter", "coil20", "mnist50", "skin")
TEXT_FILES = (
    "banking77",
    "clinc150",
    "stackoverflow",
    "agnews",
    "searchsnippets",
    "googlenews",
    "snips",
    "20news",
)
CELL_FILES = ("zhengmix8eq", "worm_neuron", "muraro")
EMBEDDING_SETS = (*TEXT_FILES, "cifar100", *CELL_FILES)
HARD_SETS = ("atis", "trec50", "ohsumed", "mr", "tweet_emotion")
BATCHED_SETS = ("starmap_mpfc", "cellbench", "pbmc_chemistries")
COSINE_FILES = (*TEXT_FILES, *HARD_SETS, "cifar100", "products", "phrases1m")
GRAPH_FILES = ("cora", "citeseer")
FASHION_SETS = ("fashion", "fashion50", "fashion1m", "fashion10m")
NAMES = (
    "digits",
    *POINT_FILES,
    *COSINE_FILES,
    *CELL_FILES,
    *BATCHED_SETS,
    *GRAPH_FILES,
    *FASHION_SETS,
)

COMPONENTS = 50
SHIFTS = [(dy, dx) for dy in range(3) for dx in range(5)]
BRIGHTNESS = (0.8, 0.9, 1.0, 1.1, 1.2)


@dataclass(frozen=True)
class Dataset:
    """Classes `y`, numbered from 0, with either rows `X` or a given graph `W`."""

    y: np.ndarray
    X: np.ndarray | None = None
    W: sparse.csr_array | None = None
    metric: str = "euclidean"
    batch: np.ndarray | None = None

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1


def load(
    name: str,
    data_folder: Path | str | None = None,
    *,
    fashion_folder: Path | str = FASHION_FOLDER,
    work_folder: Path | str = WORK_FOLDER,
    strangers: bool = False,
) -> Dataset:
    """Read `name`.npz from `data_folder`; digits and the fashion sets need no such file.

    clinc150's rows of no class are dropped, or with `strangers` kept as class −1. A hard set is at
    most 10,000 shuffled rows, without its classes of under six.
    """
    if name not in NAMES:
        raise ValueError(f"no data set is called {name!r}; choose from {', '.join(NAMES)}")
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return Dataset(y, X.astype(np.float32))
    if name in FASHION_SETS:
        return _fashion(name, Path(fashion_folder), Path(work_folder))
    if data_folder is None:
        raise ValueError(f"{name} is read from {name}.npz; name the folder that holds it")
    with np.load(Path(data_folder) / f"{name}.npz") as file:
        y = np.unique(file["y"].ravel(), return_inverse=True)[1]
        if name not in GRAPH_FILES:
            X = file["X"].astype(np.float32)
            if name == "clinc150":  # `oos` is eight times the size of any class
                oos = np.bincount(y).argmax()
                y = np.where(y == oos, -1, y - (y > oos))
                X, y = (X, y) if strangers else (X[y >= 0], y[y >= 0])
            if name in HARD_SETS:
                rows = np.random.default_rng(0).permutation(len(y))[:10_000]
                rows = rows[np.bincount(y[rows])[y[rows]] >= 6]
                X, y = X[rows], np.unique(y[rows], return_inverse=True)[1]
            metric = "cosine" if name in COSINE_FILES else "euclidean"
            return Dataset(y, X, metric=metric, batch=file.get("batch"))
        edges = file["row"].astype(np.int32), file["col"].astype(np.int32)
    return Dataset(y, W=sparse.csr_array((np.ones(len(edges[0])), edges), shape=(len(y), len(y))))


def draw_labels(y: np.ndarray, per_class: int, seed: int, wrong: float = 0.0) -> np.ndarray:
    """Label `per_class` random rows of each class, and give the others −1.

    A share `wrong` of the labelled rows gets another class, chosen uniformly.
    The rows drawn do not depend on `wrong`.
    """
    rng = np.random.default_rng(seed)
    classes = int(y.max()) + 1
    members = [np.flatnonzero(y == k) for k in range(classes)]
    rows = np.concatenate([rng.choice(m, min(per_class, len(m)), replace=False) for m in members])
    return _given(y, rows, wrong, rng)


def sample_labels(y: np.ndarray, per_class: int, seed: int, wrong: float = 0.0) -> np.ndarray:
    """As `draw_labels`, but one row of each class and a uniform sample of the others."""
    rng, first = np.random.default_rng([seed, 1]), draw_labels(y, 1, seed) >= 0
    more = rng.choice(np.flatnonzero(~first), (per_class - 1) * first.sum(), replace=False)
    given = _given(y, more, wrong * per_class / (per_class - 1), rng)
    return np.where(first, y, given)


def _given(y: np.ndarray, rows: np.ndarray, wrong: float, rng: np.random.Generator) -> np.ndarray:
    given, classes = np.full(len(y), -1), int(y.max()) + 1
    given[rows] = y[rows]
    spoilt = rng.choice(rows, round(wrong * len(rows)), replace=False)
    given[spoilt] = (y[spoilt] + rng.integers(1, classes, len(spoilt))) % classes
    return given


def _fashion(name: str, fashion_folder: Path, work_folder: Path) -> Dataset:
    y = _read_idx(fashion_folder, "labels-idx1", header=8).astype(np.int64)
    if name == "fashion":
        return Dataset(y, _read_images(fashion_folder).reshape(len(y), -1))

    # Each variant is (dy, dx, mirrored, brightness), where (1, 2) is the unshifted image.
    variants = {
        "fashion50": [(1, 2, False, 1.0)],
        "fashion1m": [(*shift, False, 1.0) for shift in SHIFTS],
        "fashion10m": [(*s, m, b) for s in SHIFTS for m in (False, True) for b in BRIGHTNESS],
    }[name]
    rows = len(y) * len(variants)
    order = np.random.default_rng(0).permutation(rows) if len(variants) > 1 else np.arange(rows)
    path = work_folder / f"{name}.npy"
    if not path.exists():
        _write_variants(_read_images(fashion_folder), variants, np.argsort(order), path)
    return Dataset(np.tile(y, len(variants))[order], np.load(path, mmap_mode="c"))


def _write_variants(images: np.ndarray, variants: list, places: np.ndarray, path: Path) -> None:
    """Save the principal components of every variant of every image, at the rows `places`."""
    padded = np.pad(images, ((0, 0), (1, 1), (2, 2)))

    def pixels(dy: int, dx: int, mirrored: bool, brightness: float, step: int = 1) -> np.ndarray:
        window = padded[::step, dy : dy + 28, dx : dx + 28]
        window = window[:, :, ::-1] if mirrored else window
        return window.reshape(-1, 784).astype(np.float32) / 255 * brightness

    # The axes are fitted on about 100,000 rows, taken evenly from the variants.
    step = max(1, len(variants) * 2 // 3)
    sample = np.concatenate([pixels(*variant, step) for variant in variants])
    mean = sample.mean(axis=0)
    sample -= mean
    axes = np.linalg.eigh((sample.T @ sample).astype(np.float64))[1]
    axes = axes[:, ::-1][:, :COMPONENTS].astype(np.float32)

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    X = np.lib.format.open_memmap(partial, "w+", np.float32, (len(places), COMPONENTS))
    for variant, rows in zip(variants, np.split(places, len(variants)), strict=True):
        X[rows] = (pixels(*variant) - mean) @ axes
    X.flush()
    partial.replace(path)


def _read_images(folder: Path) -> np.ndarray:
    return _read_idx(folder, "images-idx3", header=16).reshape(-1, 28, 28)


def _read_idx(folder: Path, kind: str, header: int) -> np.ndarray:
    """The bytes of the training file, then those of the test file."""
    files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    return np.concatenate(
        [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
    )
