"""The embed job. These tests download the default model."""

import json
import signal
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import l1dist
from l1dist.embedding.loading import DEFAULT_MODEL, load_encoder
from l1dist.embedding.tasks import TASK_TEXTS
from l1dist.store.model_identity import PROBE_TEXTS
from tests.processes import command as process
from tests.processes import until, work_folder

TOPICS = {
    "pets": ["my cat sleeps", "the dog barks", "feed the kitten", "a puppy plays"],
    "money": ["pay the invoice", "my card was charged", "refund my payment", "a bank transfer"],
}
TEXTS = [
    f"{text} {when}" for when in ("today", "again", "now") for t in TOPICS.values() for text in t
]
THAI = "บัตรของฉันหมดอายุ"


def vectors(path):
    return np.stack(pd.read_parquet(path)["embedding"])


@pytest.fixture
def embed(tmp_path):
    def run(texts, **options):
        frame = pd.DataFrame({"id": [f"0{row}" for row in range(len(texts))], "body": texts})
        frame.to_csv(tmp_path / "texts.csv", index=False)
        return l1dist.embed(tmp_path / "texts.csv", run.output, "body", workers=0, **options)

    run.output = tmp_path / "texts.parquet"
    return run


def test_each_row_gets_its_texts_vector_and_keeps_its_columns(embed):
    texts = [*TEXTS, "", TEXTS[0], "  ", "word " * 300, THAI, THAI]
    summary = embed(texts)
    assert [summary[key] for key in ("rows", "embedded", "empty", "unreadable")] == [30, 25, 2, 2]
    expected = load_encoder().encode(texts).vectors
    assert np.flatnonzero(~expected.any(axis=1)).tolist() == [24, 26, 28, 29]
    assert vectors(embed.output) == pytest.approx(expected, abs=1e-5)
    assert pd.read_parquet(embed.output)["id"][7] == "07"
    assert pq.read_schema(embed.output).metadata[b"l1dist.model"].decode() == summary["model"]
    assert not work_folder(embed.output).exists()


def test_a_rerun_embeds_only_new_and_changed_texts(embed):
    embed(TEXTS)
    before = vectors(embed.output)
    assert embed(TEXTS)["status"] == "up-to-date"
    assert embed(["a new one", *TEXTS[:0:-1], "changed"])["embedded"] == 2
    assert (vectors(embed.output)[1:-1] == before[:0:-1]).all()
    assert embed(TEXTS[1:5])["embedded"] == 0
    assert (vectors(embed.output) == before[1:5]).all()


@pytest.mark.parametrize("form", ["xlsx", "parquet", "frame"])
def test_any_form_of_table_gives_the_same_vectors(embed, tmp_path, form):
    embed([*TEXTS, ""])
    source = frame = pd.DataFrame({"body": [*TEXTS, None], "n": range(25)})
    if form != "frame":
        source = tmp_path / f"in.{form}"
        (frame.to_excel if form == "xlsx" else frame.to_parquet)(source, index=False)
    l1dist.embed(source, tmp_path / "out.parquet", "body", workers=0)
    assert (vectors(tmp_path / "out.parquet") == vectors(embed.output)).all()


def test_later_jobs_use_cosine_and_leave_empty_texts_unknown(embed, jobs):
    embed([*TEXTS, ""])
    labels = jobs.cluster(embed.output, 2, neighbors=5)
    assert labels.tolist() == ([0] * 4 + [1] * 4) * 3 + [-1]
    assert (
        l1dist.store.results.Result.open(str(jobs.output)).record["settings"]["metric"] == "cosine"
    )


def test_a_killed_job_resumes_on_a_cluster(tmp_path):
    texts = [str(n) for n in range(2 * TASK_TEXTS)]
    pd.DataFrame({"t": texts}).to_csv(source := tmp_path / "in.csv", index=False)
    words = ["embed", source, output := tmp_path / "out.parquet", "--text", "t", "--json"]
    with process(*words, "--workers", 0) as run:
        until(lambda: list(work_folder(output).glob("scratch/vectors-*/*.pack")))
        run.send(signal.SIGKILL)
        run.wait()
    assert not output.exists()
    saved = {p: p.stat().st_mtime_ns for p in work_folder(output).glob("scratch/vectors-*/*.pack")}
    with process(*words, "--workers", 1) as run:
        summary = run.summary()
    assert (summary["resumed"], summary["embedded"]) == (True, (2 - len(saved)) * TASK_TEXTS)
    expected = load_encoder().encode(texts[::100]).vectors
    assert vectors(output)[::100] == pytest.approx(expected, abs=1e-5)


def test_an_output_of_1_2_is_continued_but_for_texts_that_it_did_not_read(embed):
    texts = [*TEXTS, "word " * 300 + "and a cat", THAI]
    old = np.tile(np.eye(384, dtype=np.float32)[0], (len(texts), 1))
    probe = load_encoder().encode(PROBE_TEXTS[:1]).vectors[0].tolist()
    record = {"model": DEFAULT_MODEL, "text": "body", "columns": ["body"], "table": "?"}
    metadata = {
        "l1dist.model": DEFAULT_MODEL,
        "l1dist.embed": json.dumps(record | {"probe": probe}),
    }
    columns = {"body": texts, "embedding": pa.FixedSizeListArray.from_arrays(old.ravel(), 384)}
    pq.write_table(pa.table(columns, metadata=metadata), embed.output)
    summary = embed([*texts, "a new one"])
    assert (summary["embedded"], summary["unreadable"]) == (2, 1)
    assert (vectors(embed.output)[:24] == old[:24]).all()


def test_a_table_that_the_model_cannot_read_names_one_that_can(embed):
    with pytest.raises(l1dist.L1DistError, match=r"cannot read 100%.*multilingual"):
        embed([f"{THAI} #{n}" for n in range(20)])
    assert not embed.output.exists()


def test_a_folder_that_lacks_a_part_is_refused(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (0, 1, 3):
        pd.DataFrame({"t": TEXTS}).to_parquet(tmp_path / "in" / f"part.{number}.parquet")
    with pytest.raises(l1dist.L1DistError, match="numbered 2 are missing"):
        l1dist.embed(tmp_path / "in", tmp_path / "out.parquet", "t", workers=0)


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
def test_labels_join_the_index_of_the_embedded_table(tmp_path, form):
    truth = (["pets"] * 4 + ["money"] * 4) * 3
    index = np.random.default_rng(0).permutation(24)
    source = frame = pd.DataFrame({"body": TEXTS, "label": truth}, index)
    if form != "frame":
        source = tmp_path / f"in.{form}"
        getattr(frame, f"to_{form}")(source)
    frame[["label"]][:8].to_csv(tmp_path / "labels.csv")
    rows = tmp_path / "out.parquet"
    l1dist.embed(source, rows, "body", workers=0)
    l1dist.label(rows, tmp_path / "out.zarr", tmp_path / "labels.csv", neighbors=5, workers=0)
    assert l1dist.load(tmp_path / "out.zarr").table("labels")["label"].tolist() == truth


def test_a_prompt_is_recorded_and_binds_reruns_and_predictions(embed, jobs, tmp_path):
    assert embed(TEXTS, prompt="query: ")["prompt"] == "query: "
    with pytest.raises(l1dist.L1DistError, match="with the prompt 'query: '"):
        embed(TEXTS)
    result = tmp_path / "result.zarr"
    l1dist.cluster(embed.output, result, clusters=2, neighbors=5, workers=0)
    embed.output = tmp_path / "rough.parquet"
    embed(TEXTS[:8], prompt="query: ", int8=True)
    assert jobs.predict(result, embed.output).tolist() == [0] * 4 + [1] * 4
    embed(TEXTS[:8], overwrite=True)
    with pytest.raises(l1dist.L1DistError, match="--allow embedding-model"):
        jobs.predict(result, embed.output)


@pytest.mark.parametrize(
    "classes", [["pets", "money"], pd.DataFrame({"name": ["pets", "money"], "description": ""})]
)
def test_names_alone_describe_their_classes(embed, tmp_path, classes):
    embed(TEXTS)
    result = tmp_path / "result.zarr"
    l1dist.label(embed.output, result, classes=classes, neighbors=5, workers=0)
    assert l1dist.load(result).table()["label"].tolist() == (["pets"] * 4 + ["money"] * 4) * 3


@pytest.mark.parametrize(
    ("classes", "phrase"), [(["1", "B2"], "neither descriptions"), (["pets", THAI], "cannot read")]
)
def test_names_that_say_nothing_to_the_model_are_refused(embed, tmp_path, classes, phrase):
    embed(TEXTS)
    with pytest.raises(l1dist.L1DistError, match=phrase):
        l1dist.label(embed.output, tmp_path / "result.zarr", classes=classes, workers=0)


def test_allowed_unreadable_texts_are_unknown(embed):
    summary = embed([*TEXTS[:4], *(f"{THAI} #{n}" for n in range(8))], allow="unreadable-texts")
    assert (summary["embedded"], summary["unreadable"]) == (4, 8)


def test_a_file_that_embed_did_not_write_is_kept(embed):
    pd.DataFrame({"mine": [1]}).to_parquet(embed.output)
    with pytest.raises(l1dist.L1DistError, match="--overwrite"):
        embed(TEXTS)
    assert list(pd.read_parquet(embed.output)) == ["mine"]


@pytest.mark.parametrize(
    ("table", "output", "exits", "phrase"),
    [
        ("words\na\n", "out.parquet", 3, 'its columns are "words"'),
        ("t,Embedding\na,b\n", "out.parquet", 3, "already"),
        ("t,n\n,1\n", "out.parquet", 3, "holds no text"),
        ("t\na\n", "out.csv", 2, ".parquet"),
    ],
)
def test_a_table_that_cannot_be_embedded_is_refused(
    command, tmp_path, table, output, exits, phrase
):
    (tmp_path / "in.csv").write_text(table)
    shown = command("embed", tmp_path / "in.csv", tmp_path / output, "--text", "t", exits=exits)
    assert phrase in shown.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("module", "model", "extra"),
    [("onnxruntime", None, "text"), ("sentence_transformers", "some/model", "models")],
)
def test_without_its_extra_a_model_says_how_to_get_that(embed, monkeypatch, module, model, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(l1dist.L1DistError, match=rf"pip install 'l1dist\[{extra}\]'"):
        embed(TEXTS, model=model)


def test_a_job_file_embeds(command, tmp_path):
    (tmp_path / "in.csv").write_text("t\nhello\n")
    job = 'job = "embed"\ninput = "in.csv"\noutput = "out.parquet"\ntext = "t"\n'
    (tmp_path / "job.toml").write_text(job + 'model = "all-MiniLM-L6-v2"\ndask.workers = 0\n')
    assert DEFAULT_MODEL in command("plan", tmp_path / "job.toml").out
    assert "1 texts embedded" in command("run", tmp_path / "job.toml").out
