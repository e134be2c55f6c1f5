"""The embed job. These tests download the default model; only they and the text guide need one."""

import shutil
import signal
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import l1dist
from l1dist.io import encoder
from tests.processes import command as process
from tests.processes import until, work_folder

TOPICS = {
    "pets": ["my cat sleeps", "the dog barks", "feed the kitten", "a puppy plays"],
    "money": ["pay the invoice", "my card was charged", "refund my payment", "a bank transfer"],
}
TEXTS = [
    f"{text} {when}" for when in ("today", "again", "now") for t in TOPICS.values() for text in t
]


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


def test_each_row_gets_the_librarys_vector_and_keeps_its_columns(embed):
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS, "", TEXTS[0], "  ", "word " * 300]
    summary = embed(texts)
    assert [summary[key] for key in ("rows", "embedded", "empty", "cut")] == [28, 25, 2, 1]
    expected = SentenceTransformer(encoder.DEFAULT_MODEL).encode(texts)
    expected[[24, 26]] = 0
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
    texts = [f"{n} {n % 7}" for n in range(4000)]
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
    assert (summary["resumed"], summary["embedded"]) == (True, 4000 - 1024 * len(saved))
    expected = encoder.encode(encoder.DEFAULT_MODEL, texts[::100]).vectors
    assert vectors(output)[::100] == pytest.approx(expected, abs=1e-5)


def test_vectors_of_two_models_are_never_mixed(embed, tmp_path):
    from sentence_transformers import SentenceTransformer

    model, folder = SentenceTransformer(encoder.DEFAULT_MODEL), tmp_path / "model"
    model.save(str(folder))
    embed(TEXTS)
    with pytest.raises(l1dist.L1DistError, match="holds vectors of the model sentence-trans"):
        embed(TEXTS, model=folder)
    assert embed(TEXTS, model=folder, overwrite=True)["embedded"] == len(TEXTS)
    stored = embed.output.read_bytes()
    next(model.parameters()).data *= -1
    shutil.rmtree(folder)
    model.save(str(folder))
    encoder.encode(encoder.DEFAULT_MODEL, [])  # as a new process, this one forgets the folder
    with pytest.raises(l1dist.L1DistError, match="has changed since"):
        embed([*TEXTS, "one more"], model=folder)
    assert embed.output.read_bytes() == stored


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


def test_a_model_that_is_not_there_comes_with_the_way_to_get_one(embed, tmp_path):
    with pytest.raises(l1dist.L1DistError, match="hf download"):
        embed(TEXTS, model=tmp_path / "nothing")


def test_without_the_extra_it_says_how_to_get_that(embed, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(l1dist.L1DistError, match=r"pip install 'l1dist\[text\]'"):
        embed(TEXTS)


def test_a_job_file_embeds(command, tmp_path):
    (tmp_path / "in.csv").write_text("t\nhello\n")
    job = 'job = "embed"\ninput = "in.csv"\noutput = "out.parquet"\ntext = "t"\n'
    (tmp_path / "job.toml").write_text(job + 'model = "all-MiniLM-L6-v2"\ndask.workers = 0\n')
    assert encoder.DEFAULT_MODEL in command("plan", tmp_path / "job.toml").out
    assert "1 texts embedded" in command("run", tmp_path / "job.toml").out
