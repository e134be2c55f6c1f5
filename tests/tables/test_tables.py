"""The tables of the review loop, on real results with text."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest

from l1dist.cli import result_commands
from l1dist.errors import TemporaryError
from l1dist.store import files, publication, snapshots
from l1dist.store.results import Result
from l1dist.tables import catalogue, kinds
from l1dist.tables.columns import describe_rows
from tests.doors import Jobs, table
from tests.samples import blobs, few_labels, read

X, y = blobs(480, centres=4)
IDS = np.array([f"r{row}" for row in range(len(X))], "T")
TEXT = np.array([f'=say "{row}", <b>猫' for row in range(len(X))], "T")
NAMES = np.array(["ant", "bee", "cat", "dog"])
ROWS = np.flatnonzero((few_labels(y, 20) >= 0) & (y < 3))  # blob 3 has no label
MOVED = np.flatnonzero((y == 0) & ~np.isin(np.arange(len(X)), ROWS))[:3]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    jobs, made = Jobs(tmp_path_factory.mktemp("results")), SimpleNamespace()
    named = {"ids": IDS, "text": TEXT}
    made.table = jobs.stored(table(IDS[ROWS], NAMES[y[ROWS]]))
    jobs.label(X, made.table, **named)
    made.first, tonight = jobs.output, X.copy()
    tonight[MOVED] = X[y == 1][:3] + 0.01
    jobs.label(tonight, made.table, previous=made.first, **named)
    made.second = jobs.output
    jobs.cluster(X, "auto", **named)
    made.auto = jobs.output
    return made


def frame(path, name, **options):
    return catalogue.frame(Result.open(str(path)), name, **options)


def rows_of(found):
    return found["id"].str.removeprefix("r").astype(int).to_numpy()


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("labels", "id label confidence"),
        ("suspects", "id label given confidence score"),
        ("next", "id label confidence score"),
        ("novel", "id label group size confidence"),
        ("changed", "id label previous confidence"),
    ],
)
def test_every_table_of_rows_ends_with_their_own_novelty_and_text(made, name, columns):
    found = frame(made.second, name)
    assert list(found) == [*columns.split(), "novelty", "text"]
    assert found["text"].tolist() == TEXT[rows_of(found)].tolist()
    assert found["novelty"].tolist() == read(made.second, "novelty")[rows_of(found)].tolist()


def test_a_suspect_never_shows_the_confidence_of_its_given_label(made):
    result, rows = Result.open(str(made.first)), ROWS[:2]
    answer, confidence = (read(made.first, name)[rows] for name in ("labels", "confidence"))
    old = {"rows": rows, "label": (answer + np.arange(2)) % 3}  # as earlier formats stored it
    np.testing.assert_array_equal(describe_rows(result, old)["confidence"], [confidence[0], np.nan])
    new = old | {"confidence": np.array([0.25, 0.5])}
    assert describe_rows(result, new)["confidence"].tolist() == [0.25, 0.5]


def test_a_new_file_is_a_new_table_with_its_own_flag(made, command, tmp_path, monkeypatch, request):
    (tmp_path / "head.py").write_text(
        "'The first rows.'\nimport numpy as np\n"
        "def table(result, *, how_many: int = 2): return {'row': np.arange(how_many)}"
    )
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    for cached in catalogue.tables, result_commands._table_flags:
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    command("export", made.first, tmp_path / "t.csv", "--table=head", "--how-many=3")
    assert len(pd.read_csv(tmp_path / "t.csv")) == len(frame(made.first, "head", how_many=3)) == 3


def test_novel_has_the_unlabelled_topic_and_changed_the_rows_that_moved(made):
    novel = frame(made.first, "novel")
    assert set(y[rows_of(novel[novel["group"] == 0])]) == {3}
    changed = frame(made.second, "changed")
    differ = np.flatnonzero(read(made.first) != read(made.second))
    assert sorted(rows_of(changed)) == differ.tolist()
    moved = changed.set_index("id").loc[IDS[MOVED].tolist()]
    assert (set(moved["previous"]), set(moved["label"])) == ({"ant"}, {"bee"})


@pytest.mark.parametrize("job", ["first", "auto"])
def test_classes_agrees_with_the_rows(made, job):
    classes, rows = (frame(getattr(made, job), name) for name in ("classes", "labels"))
    grouped = rows.groupby("label")["confidence"]
    for line in classes.itertuples():
        assert line.size == grouped.size()[line.label]
        assert line.confidence == pytest.approx(grouped.mean()[line.label], abs=1e-4)
        typical = rows.set_index("id").loc[line.typical_ids.split(" | ")]
        assert set(typical["label"]) == {line.label}
        assert line.text == " | ".join(typical["text"])
    assert (classes["agreement"] > 0.9).all() if job == "first" else len(classes) == 4


def test_each_level_can_be_exported(made, command, tmp_path):
    levels = read(made.auto, "levels")
    for level in range(levels.shape[1]):
        command("export", made.auto, tmp_path / "t.csv", f"--level={level}")
        assert pd.read_csv(tmp_path / "t.csv")["label"].tolist() == levels[:, level].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_form_adds_only_what_was_filled_in_and_is_not_lost(made, command, jobs, suffix):
    words = ["export", made.first, path := jobs.path(suffix), "--table=novel", "--for-review"]
    command(*words)
    command(*words)  # an empty form is nobody's work
    form = (pd.read_csv if suffix == ".csv" else pd.read_parquet)(path)
    assert form["label"].isna().all()
    assert form["verified"].all()
    assert (
        form["suggested"].fillna("").tolist()
        == frame(made.first, "novel")["label"].fillna("").tolist()
    )
    form["label"] = ["dog", *[None] * (len(form) - 1)]
    (form.to_csv if suffix == ".csv" else form.to_parquet)(path, index=False)
    assert "--overwrite" in command(*words, exits=3).err

    sources = [f"--labels={source}" for source in (made.table, path)]
    output, ids = jobs.path(), f"--ids={jobs.stored(IDS)}"
    command("label", jobs.stored(X), output, ids, *sources, "--workers=0")
    assert (frame(output, "labels")["label"] == NAMES[y]).mean() > 0.98
    assert "label table" in command("export", output, path, "--overwrite", exits=3).err
    command(*words, "--overwrite")


def test_labels_go_into_an_anndata_by_id(made, command, tmp_path):
    obs = pd.DataFrame(index=IDS[::-1].tolist())
    anndata.AnnData(X[::-1].copy(), obs=obs).write_h5ad(path := tmp_path / "x.h5ad")
    assert "480 of the 480" in command("export", made.auto, path, "--obs=topic").err
    assert (
        anndata.read_h5ad(path).obs["topic"].astype(int).tolist() == read(made.auto)[::-1].tolist()
    )
    assert "--overwrite" in command("export", made.first, path, "--obs=topic", exits=3).err
    command("export", made.first, path, "--obs=topic", "--overwrite")
    found = anndata.read_h5ad(path).obs[::-1]
    assert found["topic"].to_numpy()[y < 3].tolist() == NAMES[y[y < 3]].tolist()
    np.testing.assert_array_equal(found["topic_confidence"], read(made.first, "confidence"))
    np.testing.assert_array_equal(found["topic_novelty"], read(made.first, "novelty"))


def test_what_a_result_cannot_give_is_refused_with_the_remedy(made, command, tmp_path):
    for result, name, flags, exits, remedy in [
        (made.first, "t.csv", ["--table=changed"], 3, "--previous"),
        (made.first, "t.csv", ["--level=0"], 3, "--clusters auto"),
        (made.auto, "t.csv", ["--level=-1"], 3, "from 0"),
        (made.auto, "t.csv", ["--table=novel"], 3, "only a label job"),
        (made.first, "t.csv", ["--table=classes", "--for-review"], 2, "table of rows"),
        (made.first, "t.csv", ["--table=next", "--level=1"], 2, "use --table classes or labels"),
        (made.first, "t.csv", ["--precision=1.5"], 2, "less than 1"),
        (made.auto, "t.csv", ["--precision=0.9"], 3, "no threshold"),
        (made.auto, "t.h5ad", [], 2, "--obs"),
        (made.auto, "t.h5ad", ["--obs=a", "--table=next"], 2, "remove --table"),
    ]:
        assert remedy in command("export", result, tmp_path / name, *flags, exits=exits).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", [("export", "t.csv"), ("report", "r.html")])
@pytest.mark.parametrize("successor", ["second", "auto"])
def test_a_result_replaced_under_its_reader_is_exit_75(
    made, command, tmp_path, monkeypatch, words, successor
):
    shutil.copytree(made.first, result := tmp_path / "result.zarr")
    real = Result.read

    def replacing(self, name, *run):
        if name == "labels":
            monkeypatch.setattr(Result, "read", real)
            shutil.rmtree(result)
            shutil.copytree(getattr(made, successor), result)
        return real(self, name, *run)

    monkeypatch.setattr(Result, "read", replacing)
    assert "was replaced" in command(words[0], result, tmp_path / words[1], exits=75).err
    assert list(tmp_path.iterdir()) == [result]


def test_a_result_that_is_being_published_is_temporary(tmp_path):
    (tmp_path / "out.l1dist-work").mkdir()
    files.write(f"{tmp_path}/out.l1dist-work/{publication.REPLACED}/zarr.json", [b"{}"])
    with pytest.raises(TemporaryError, match="being replaced"):
        snapshots.open_result(f"{tmp_path}/out")


@pytest.mark.parametrize("name", ["label", "next-night", "prediction"])
def test_a_result_of_format_1_has_classes_and_refuses_the_tables_that_it_lacks(
    name, command, tmp_path
):
    result = Path(__file__).parents[1] / f"fixtures/format-1/{name}.zarr"
    classes, labels, confidence = frame(result, "classes"), read(result), read(result, "confidence")
    assert classes["size"].tolist() == np.bincount(labels).tolist()
    assert classes["confidence"][0] == pytest.approx(confidence[labels == 0].mean(), abs=1e-5)
    assert list(frame(result, "labels")) == ["id", "label", "confidence"]
    for lacking in ("novel", "changed"):
        command("export", result, tmp_path / "t.csv", f"--table={lacking}", exits=3)
