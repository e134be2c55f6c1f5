"""AnnData in every container, read and written back."""

import os
import shutil
import signal
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from l1dist.errors import InputError
from l1dist.io import formats
from l1dist.io.anndata_writer import adding
from tests.io.readers import column, refused, whole
from tests.samples import blobs, few_labels, knn_weights, read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X, y = blobs(120, spread=2.5)
X = X.clip(0).astype(np.float32)
GIVEN, NAMES = few_labels(y), np.array(["ant", "bee", "cat"], object)
IDS = [f"é{row}" for row in range(120)]
KINDS = [None if code < 0 else NAMES[code] for code in GIVEN]


def cells(path):
    obs = {
        "kind": pd.Categorical.from_codes(GIVEN, NAMES),
        "number": pd.array([None if code < 0 else code for code in GIVEN], "Int64"),
    }
    data = anndata.AnnData(
        sparse.csr_matrix(X),
        pd.DataFrame(obs, pd.Index(IDS, object, name="barcode")),
        obsm={"X_pca": X},
        obsp={"connectivities": knn_weights(X), "distances": knn_weights(X)},
        layers={"columns": sparse.csc_matrix(X)},
        uns={"note": "mine"},
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        if path.suffix == ".h5ad":
            data.write_h5ad(path)
            return path
        root = zarr.create_group(store := path.with_suffix(""), zarr_format=2 + ("3" in path.name))
        anndata.io.write_elem(root, "/", data)
    zarr.consolidate_metadata(store)
    if path.suffix != ".zip":
        return store.rename(path)
    inside = (store.parent, store.name) if "folder" in path.name else (store,)
    shutil.make_archive(str(store), "zip", *inside)
    return path


def load(path):
    return anndata.read_h5ad(path) if path.suffix == ".h5ad" else anndata.read_zarr(path)


@pytest.mark.parametrize("name", ["a.h5ad", "v3.zarr.zip", "folder.zarr.zip"])
def test_every_part_is_read_as_a_plain_array(tmp_path, name):
    path = cells(tmp_path / name)
    for matrix in ("obsm/X_pca", "X", "layers/columns"):
        assert (formats.open_features(str(path / matrix)).read(7, 90) == X[7:90]).all()
    assert column(path / "obs/kind") == KINDS
    assert column(path / "obs/_index") == IDS
    numbers = formats.open_column(str(path / "obs/number"), "labels").plain(2, 40)
    assert numbers.fill_null(-1).to_pylist() == GIVEN[2:40].tolist()
    graph = formats.open_features(str(path / "obsp/connectivities")).read()
    assert abs(graph - knn_weights(X)).max() < 1e-6
    with refused("holds distances", "obsp/connectivities"):
        whole(path / "obsp/distances")
    with refused("obsm/X_pca"):
        whole(path)
    with refused("does not exist", "X_pca"):
        whole(path / "obsm/X_umap")


def test_a_job_takes_its_rows_labels_ids_and_graph_from_anndata(jobs):
    path = cells(jobs.folder / "v3.zarr.zip")
    found = jobs.label(path / "obsm/X_pca", path / "obs/kind", ids=path / "obs/_index")
    assert (jobs.classes, read(jobs.output, "ids").tolist()) == (list(NAMES), IDS)
    assert (found == jobs.label(X, GIVEN)).all()
    assert abs(jobs.graph(path / "obsp/connectivities") - knn_weights(X)).max() < 1e-6
    with jobs.refused("sparse", "--pca"):
        jobs.cluster(path / "X")


def test_sparse_rows_with_pca_give_the_labels_of_dense_ones(jobs):
    found = jobs.label(cells(jobs.folder / "a.h5ad") / "X", GIVEN, pca=3)
    assert (found == jobs.label(X, GIVEN, pca=3)).all()


def test_old_layouts_give_names_not_codes(tmp_path):
    with h5py.File(tmp_path / "7.h5ad", "w") as root:
        names = root.create_dataset("obs/__categories/kind", data=NAMES, dtype=h5py.string_dtype())
        root.create_dataset("obs/kind", data=GIVEN).attrs["categories"] = names.ref
    with h5py.File(tmp_path / "6.h5ad", "w") as root:
        root["obs"] = np.rec.fromarrays([np.char.encode(IDS), GIVEN], names=["index", "kind"])
        root["obsm"] = np.array([(row,) for row in X], [("X_pca", "f4", 5)])
        root["uns/kind_categories"] = NAMES.astype("S")
    obs = zarr.create_group(tmp_path / "7.zarr", zarr_format=2).create_group("obs")
    obs.create_array("kind", data=GIVEN, attributes={"categories": "__categories/kind"})
    obs.create_array("__categories/kind", data=NAMES.astype("U"))
    for name in ("7.h5ad", "6.h5ad", "7.zarr"):
        assert formats.open_column(f"{tmp_path}/{name}/obs/kind", "").plain().to_pylist() == KINDS
    assert formats.open_column(f"{tmp_path}/6.h5ad/obs/_index", "").plain().to_pylist() == IDS
    assert (formats.open_features(f"{tmp_path}/6.h5ad/obsm/X_pca").read(3, 9) == X[3:9]).all()


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr.zip"])
def test_a_file_cut_short_is_named(tmp_path, name):
    path = cells(tmp_path / name)
    path.write_bytes(path.read_bytes()[:3000])
    with refused(name, "cut short"):
        whole(path / "obsm/X_pca")


def test_without_the_extra_zarr_is_read_and_h5ad_gives_the_command(tmp_path, monkeypatch):
    file, store = cells(tmp_path / "a.h5ad"), cells(tmp_path / "a.zarr")
    monkeypatch.setitem(sys.modules, "anndata.io", None)
    with refused("pip install 'l1dist[anndata]'"):
        whole(file / "obsm/X_pca")
    assert formats.open_column(str(store / "obs/kind"), "").plain().to_pylist() == KINDS


def write(path, name, values, *, overwrite=True):
    with adding(str(path), [name, f"{name}_confidence"], overwrite=overwrite) as (_, columns):
        columns |= {name: pd.Categorical(values), f"{name}_confidence": np.arange(120) / 128}


def assert_rest_unchanged(after, before):
    pd.testing.assert_frame_equal(after.obs[["kind", "number"]], before.obs[["kind", "number"]])
    assert not (after.X != before.X).nnz
    assert (after.obsm["X_pca"] == X).all()
    assert (after.uns, set(after.obsp)) == (before.uns, set(before.obsp))


@pytest.mark.parametrize("name", ["a.h5ad", "v2.zarr", "v3.zarr"])
def test_a_write_back_changes_nothing_else_and_stays_as_private(tmp_path, name):
    before = load(path := cells(tmp_path / name))
    for entry in (path, *path.rglob("*")):
        entry.chmod(0o700 if entry.is_dir() else 0o600)
    write(path, "found", ["old"] * 120, overwrite=False)
    with pytest.raises(InputError, match=r"already has obs/found.*--overwrite"):
        write(path, "found", NAMES[y], overwrite=False)
    write(path, "found", NAMES[y])
    after = load(path)
    assert list(after.obs) == ["kind", "number", "found", "found_confidence"]
    assert after.obs["found"].tolist() == NAMES[y].tolist()
    assert_rest_unchanged(after, before)
    assert os.listdir(tmp_path) == [name]
    assert [entry for entry in (path, *path.rglob("*")) if entry.stat().st_mode & 0o077] == []
    assert name == "a.h5ad" or "found" in zarr.open_consolidated(path, mode="r")["obs"]


def test_a_write_back_that_cannot_be_right_is_refused(tmp_path):
    for target, name, message in [
        (cells(tmp_path / "a.h5ad"), "barcode", "reserved"),
        (cells(tmp_path / "a.zarr.zip"), "found", "unzip"),
        (tmp_path, "found", "not AnnData"),
    ]:
        with pytest.raises(InputError, match=message):
            write(target, name, y)


@pytest.mark.parametrize("name", ["a.h5ad", "v2.zarr"])
def test_the_second_of_two_writers_is_refused(tmp_path, name):
    with adding(str(path := cells(tmp_path / name)), ["first"], overwrite=False) as (_, columns):
        columns["first"] = y
        with pytest.raises(InputError, match="another export"):
            write(path, "second", y)
    write(path, "second", y)
    assert {"first", "second"} < set(load(path).obs)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_open_elsewhere_is_left_alone(tmp_path, mode):
    with h5py.File(path := cells(tmp_path / "a.h5ad"), mode, locking=True):
        with pytest.raises(InputError, match="open in another program"):
            write(path, "found", y)
        assert formats.open_features(f"{path}/obsm/X_pca").shape == X.shape


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_metadata_of_the_stores_around_stays_true(tmp_path, zarr_format):
    root = zarr.create_group(top := tmp_path / "study.zarr", zarr_format=zarr_format)
    root.create_group("tables")
    path = cells(top / f"tables/v{zarr_format}.zarr")
    zarr.consolidate_metadata(top)
    write(path, "found", NAMES[y])
    table = zarr.open_consolidated(top, mode="r")["tables"][path.name]
    assert anndata.io.read_elem(table["obs"])["found"].tolist() == NAMES[y].tolist()


# Forks a writer for each step, and has it kill itself at that call that changes the disk.
KILLER = """
import itertools, os, shutil, signal, sys
import anndata, numpy as np, pandas as pd
from l1dist.io.anndata_writer import adding

def die_at(step):
    calls = itertools.count()
    def hook(event, _):
        changes = event in ("os.rename", "os.link", "os.remove", "os.mkdir", "os.chmod")
        if changes and next(calls) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

source, name, stride = sys.argv[1:]
for step in itertools.count(0, int(stride)):
    path = os.path.join(os.path.dirname(source), str(step), os.path.basename(source))
    os.mkdir(os.path.dirname(path))
    (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, path)
    if not (child := os.fork()):
        die_at(step)
        with adding(path, [name, name + "_confidence"], overwrite=True) as (_, columns):
            columns |= {name: pd.Categorical(["new"] * 120), name + "_confidence": np.ones(120)}
        os._exit(0)
    print(path, code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if code >= 0:
        break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and folders that can be exchanged")
@pytest.mark.parametrize(
    ("name", "added", "stride"),
    [
        ("a.h5ad", "old", 1),
        ("v2.zarr", "new", 29),
        ("v3.zarr", "old", 29),
        pytest.param("v2.zarr", "old", 1, marks=pytest.mark.soak),
        pytest.param("v3.zarr", "new", 1, marks=pytest.mark.soak),
    ],
)
def test_a_killed_write_back_leaves_the_old_columns_or_the_new(tmp_path, name, added, stride):
    write(source := cells(tmp_path / name), "old", NAMES[y])
    before = load(source)
    words = [sys.executable, "-W", "ignore", "-c", KILLER, source, added, str(stride)]
    runs = [line.split() for line in subprocess.check_output(words, text=True).splitlines()]
    assert [int(code) for _, code in runs] == [-signal.SIGKILL] * (len(runs) - 1) + [0]
    assert len(runs) > 3
    for path, code in runs:
        after = load(type(source)(path))
        assert_rest_unchanged(after, before)
        if code == "0" or not after.obs.equals(before.obs):
            assert (after.obs[added] == "new").all()
            assert (after.obs[f"{added}_confidence"] == 1).all()
    write(last := runs[-2][0], added, NAMES[y])
    assert load(type(source)(last)).obs[added].tolist() == NAMES[y].tolist()
