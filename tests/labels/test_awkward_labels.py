"""Labels, class names and ids, in the forms in which people have them."""

import csv
import io

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr

from l1dist.errors import InputError
from l1dist.io.ids import read_ids
from l1dist.io.in_memory import HeldColumn
from l1dist.labels.given import check_class_count
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_sources import Source, read_sources
from l1dist.labels.merging import merged
from tests.doors import table
from tests.labels import labelled
from tests.samples import blobs, few_labels, read, save

X, y = blobs(300)
GIVEN = few_labels(y)
ROWS = np.flatnonzero(GIVEN >= 0)
TEXT = np.dtypes.StringDType()
NAMES = np.array(["ant", "bee", "cat", ""], TEXT)
IDS = np.array([f"é-{row:03}" for row in range(300)], TEXT)
CLEAN = table(ROWS, NAMES[y[ROWS]])


def read_labels(jobs, labels, ids=None):
    """Save the labels, and read them as a job does."""
    path = str(jobs.stored(labels))
    target = labelled.target(ids, X)
    given = merged(read_sources([Source(path)], target, Reading()))
    check_class_count(given.classes, path)
    return given


def named(jobs):
    return np.array(jobs.classes, TEXT)[read(jobs.output)]


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["猫", "NA", "007"], ["007", "NA", "猫"]),
        (["cat", "None", "nan"], ["None", "cat", "nan"]),
        (["900", "5", "17"], ["5", "17", "900"]),
        (["007", "8", "10"], ["007", "8", "10"]),
    ],
)
def test_class_names_come_back_as_given(jobs, names, order):
    names = np.array([*names, ""], TEXT)
    for labels in (table(ROWS, names[y[ROWS]]), names[GIVEN]):
        given = read_labels(jobs, labels)
        assert given.classes == order
        assert given.rows.tolist() == ROWS.tolist()
        assert np.array(order)[given.codes].tolist() == names[y[ROWS]].tolist()


@pytest.mark.parametrize(
    ("blank", "dtype"), [(-1, "i2"), (-1, "i8"), (-1, "f4"), (np.nan, "f8"), ("", "U3"), ("", "S3")]
)
@pytest.mark.filterwarnings("ignore:The data type")
def test_labels_can_be_an_array_of_any_type(jobs, blank, dtype):
    given = read_labels(jobs, np.array([900, 5, 17, blank]).astype(dtype)[GIVEN])
    assert given.classes == ["5", "17", "900"]
    assert given.rows.tolist() == ROWS.tolist()
    assert (given.codes == np.array([2, 0, 1])[y[ROWS]]).all()


@pytest.mark.parametrize(
    ("labels", "phrases"),
    [
        (GIVEN[:-1], ["299", "300"]),
        (GIVEN + 0.5, ["not classes"]),
        (np.eye(3)[y], ["2-D"]),
        (np.full(300, -1), ["no labels"]),
        (np.where(GIVEN == 2, 2, -1), ["only one class"]),
        (b"id,label\n", ["no labels"]),
        (b"id,label\n1,cat\n2,cat\n3,\n", ["only one class", "cat"]),
        (b"id,label\n1,cat\n2,dog\n1,dog\n", ["line 2", "line 4", "cat", "dog"]),
        (b"id,label\n1,cat\n300,dog\n-1,dog\n", ['"300"', '"-1"', "line 3"]),
        (b"name,kind\n1,cat\n2,dog\n", ['"name"', "--id-column"]),
    ],
)
def test_unusable_labels_are_refused(jobs, labels, phrases):
    with pytest.raises(InputError) as caught:
        read_labels(jobs, labels)
    for phrase in phrases:
        assert phrase in str(caught.value).replace(str(jobs.folder), "")


def test_a_job_with_one_class_stops_and_leaves_nothing(jobs):
    with jobs.refused("only one class", "cat"):
        jobs.label(X, table([1, 2], ["cat", "cat"]))


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match=r"100,001 classes.*100,000"):
        check_class_count([str(number) for number in range(100_001)], "labels")


def test_an_id_that_is_not_in_the_data_is_named(jobs):
    with pytest.raises(InputError, match=r"a-991.*line 3"):
        read_labels(jobs, table([IDS[0], "a-991"], "ab"), ids=IDS)


@pytest.mark.parametrize("ids", [IDS, np.arange(300) + 7000], ids=["text", "integers"])
def test_ids_that_repeat_are_named(ids):
    ids = ids.copy()
    ids[200] = ids[12]
    with pytest.raises(InputError, match=f"{ids[12]}.*12 and 200"):
        read_ids(HeldColumn.of(ids, "ids"), 300)


@pytest.mark.parametrize(("ids", "cause"), [(IDS[:-1], "299"), (np.arange(300.0), "float64")])
def test_ids_of_the_wrong_length_or_type_are_refused(ids, cause):
    with pytest.raises(InputError, match=cause):
        read_ids(HeldColumn.of(ids, "ids"), 300)


@pytest.mark.parametrize(
    "ids",
    [
        IDS,
        np.array([f"{row:05}" for row in range(300)]),
        np.arange(300, dtype=np.uint64)[::-1] + np.uint64(2**63),
        np.arange(-150, 150, dtype=">i2"),
    ],
    ids=["text", "leading zeros", "huge", "negative"],
)
def test_ids_survive_from_input_to_export(jobs, command, ids):
    path = save(jobs.path(), ids, zarr_format=2)
    jobs.label(X, table(ids[ROWS], NAMES[y[ROWS]]), ids=path)
    assert read(jobs.output, "ids").tolist() == ids.tolist()
    command("export", jobs.output, target := jobs.path(".parquet"))
    exported = pd.read_parquet(target)
    assert exported["id"].tolist() == ids.tolist()
    assert exported["label"].tolist() == NAMES[y].tolist()


def test_a_rare_class_keeps_its_region(jobs):
    touching, truth = blobs(2000, centres=2, spread=2.5)
    given = np.where(truth == 0, few_labels(truth, 500), few_labels(truth, 2))
    labels = jobs.label(touching, given)
    assert jobs.summary["graph"]["components"] == 1
    assert (labels[truth == 1] == 1).mean() > 0.9
    assert (labels[truth == 0] == 0).mean() > 0.9


def test_every_form_of_a_table_is_the_same_job(jobs):
    head, *body = CLEAN.decode().splitlines()
    jobs.label(rows := jobs.stored(X), CLEAN)
    for labels in (
        ("Labels, second batch\n\n" + CLEAN.decode().replace(",", ";")).encode("utf-16"),
        table(ROWS.astype(float), NAMES[y[ROWS]]),
        "\n".join([head, *body[::-1], *[body[0]] * 50]).encode(),
        pd.read_csv(io.BytesIO(CLEAN)).to_parquet(),
    ):
        jobs.label(rows, labels, output=jobs.output)
        assert jobs.summary["status"] == "up-to-date"


def test_names_that_could_run_are_exact_in_data_and_inert_elsewhere(jobs, command):
    names = np.array(["=1+1", "<script>", "@cmd", ""], TEXT)
    jobs.label(X[:60], names[GIVEN[:60]])
    result, expected = jobs.output, names[y[:60]].tolist()
    assert named(jobs).tolist() == expected
    parquet, sheet, page = map(jobs.path, (".parquet", ".csv", ".html"))
    command("export", result, parquet)
    assert pd.read_parquet(parquet)["label"].tolist() == expected
    command("export", result, sheet)
    cells = {row["label"] for row in csv.DictReader(io.StringIO(sheet.read_text()))}
    assert cells == {"'=1+1", "<script>", "'@cmd"}
    jobs.label(X[:60], sheet)
    assert named(jobs).tolist() == expected
    command("report", result, page)
    assert "<script>" not in page.read_text()
    assert r"\u003cscript>" in page.read_text()


@pytest.fixture(params=[2, 3])
def cells(request, tmp_path):
    names = [name or None for name in NAMES[GIVEN].tolist()]
    obs = pd.DataFrame(
        {
            "kind": pd.Categorical(names, ["unused", "cat", "bee", "ant"]),
            "number": pd.array([None if code < 0 else code for code in GIVEN], "Int64"),
            "coded": pd.Categorical([None if code < 0 else 10 * code for code in GIVEN]),
        },
        index=IDS.tolist(),
    )
    # Not write_zarr, which in recent releases cannot write format 2.
    root = zarr.create_group(tmp_path / "cells.zarr", zarr_format=request.param)
    with anndata.settings.override(allow_write_nullable_strings=True):
        for name, element in {"obs": obs, "var": pd.DataFrame(), "obsm": {"X_pca": X}}.items():
            anndata.io.write_elem(root, name, element)
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    return tmp_path / "cells.zarr"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_anndata_store_is_read_by_path(jobs, cells):
    rows, ids = cells / "obsm/X_pca", cells / "obs/_index"
    classes = {"kind": ["ant", "bee", "cat"], "number": ["0", "1", "2"], "coded": ["0", "10", "20"]}
    for column, expected in classes.items():
        assert (jobs.label(rows, cells / "obs" / column, ids=ids) == y).all(), column
        assert jobs.classes == expected
        assert jobs.summary["suspects"] == 0
        assert not jobs.warnings
    assert (read(jobs.output, "ids") == IDS).all()
    with jobs.refused("obsm/X_pca (300, 5)"):
        jobs.cluster(cells)
    with jobs.refused("beside that store"):
        jobs.cluster(rows, output=cells / "result")
    assert anndata.read_zarr(cells).n_obs == 300
