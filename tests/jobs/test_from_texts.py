"""Jobs on tables of texts, and predictions from texts. These tests download the default model."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import l1dist
from l1dist.embedding.loading import DEFAULT_MODEL, load_encoder
from l1dist.errors import InputError, SettingsError
from l1dist.runtime.clusters import Site

TOPICS = {
    "pets": ["my cat sleeps", "the dog barks", "feed the kitten", "a puppy plays"],
    "money": ["pay the invoice", "my card was charged", "refund my payment", "a bank transfer"],
}
LINES = [
    (f"{text} {when}", topic)
    for when in ("today", "again", "now", "at home", "every week")
    for topic, texts in TOPICS.items()
    for text in texts
]
TICKETS = pd.DataFrame(LINES, columns=["Body", "topic"]).assign(
    id=lambda t: "t" + t.index.astype(str)
)
NEW = ["the cat and the dog play", "please refund the invoice"]
OPTIONS = {"text": "body", "ids": "id", "workers": 0}


def write_inputs(folder):
    amounts = ["", *range(1, len(TICKETS))]
    TICKETS[["id", "Body"]].assign(amount=amounts).to_csv(folder / "t.csv", index=False)
    labels = TICKETS[:16].rename(columns={"topic": "label"})
    labels[["id", "label"]].to_csv(folder / "labels.csv", index=False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """A result whose model has a prompt, and whose words count."""
    home = tmp_path_factory.mktemp("labelled")
    write_inputs(home)
    paths = [home / name for name in ("t.csv", "out", "labels.csv")]
    l1dist.label(*paths, embed=home / "v.parquet", prompt="query: ", words=0.5, **OPTIONS)
    return home / "out"


def test_one_job_file_embeds_and_labels_and_a_rerun_is_up_to_date(folder, command):
    (folder / "job.toml").write_text(
        'job = "label"\ninput = "t.csv"\noutput = "out"\nlabels = "labels.csv"\nids = "id"\n'
        'text = "body"\nembed = "v.parquet"\nkeep = ["amount"]\n[dask]\nworkers = 0\n'
    )
    before = sorted(folder.iterdir())
    plan = json.loads(command("plan", "job.toml", "--json").out)
    assert (plan["rows"], plan["labels"], plan["model"]) == (40, 16, DEFAULT_MODEL)
    assert sorted(folder.iterdir()) == before

    summary = l1dist.run("job.toml")
    assert (summary["job"], summary["model"], summary["embedded"]) == ("label", DEFAULT_MODEL, 40)
    table = l1dist.load("out").table()
    assert table["label"].tolist() == TICKETS["topic"].tolist()
    assert table["amount"].tolist() == [pd.NA, *range(1, 40)]
    again = l1dist.run(folder / "job.toml")
    assert (again["status"], again["embedded"]) == ("up-to-date", 0)

    with open("t.csv", "a") as file:
        file.write(f"new,{NEW[0]},7\n")
    night = l1dist.run("job.toml", output=folder / "next", previous="out", keep=None)
    assert (night["rows"], night["embedded"], night["compared"]) == (41, 1, 40)
    assert "amount" not in l1dist.load("next").table()
    assert not list(folder.glob("*.l1dist-work"))


def test_both_steps_share_one_cluster(folder, monkeypatch):
    opened = []
    open_site = Site.open

    def counting(site, *arguments):
        opened.append(arguments)
        return open_site(site, *arguments)

    monkeypatch.setattr(Site, "open", counting)
    options = OPTIONS | {"workers": 1, "dashboard": "127.0.0.1:0"}
    summary = l1dist.cluster("t.csv", "out", 2, embed="v.parquet", **options)
    assert (len(opened), summary["embedded"], summary["sizes"]) == (1, 40, [20, 20])


def test_a_fault_in_the_labels_stops_the_job_before_it_embeds(folder):
    (folder / "labels.csv").write_text("id,label\nt1,pets\nnobody,money\n")
    with pytest.raises(InputError, match="nobody"):
        l1dist.label("t.csv", "out", "labels.csv", embed="v.parquet", **OPTIONS)
    assert not (folder / "v.parquet").exists()


def test_labels_that_are_judged_by_their_vectors_wait_for_them(folder):
    options = OPTIONS | {"embed": "v.parquet"}
    l1dist.cluster("t.csv", "clusters", 2, **options)
    options |= {"from_clusters": "clusters", "names": {0: "a", 1: "b"}}
    assert l1dist.label("t.csv", "out", **options)["sizes"] == [20, 20]


def test_the_table_of_texts_may_hold_its_own_labels(folder):
    TICKETS.assign(topic=TICKETS["topic"][:16]).to_csv("t.csv", index=False)
    l1dist.label("t.csv", "out", "t.csv", label_column="topic", embed="v.parquet", **OPTIONS)
    assert l1dist.load("out").table()["label"].tolist() == TICKETS["topic"].tolist()


@pytest.mark.parametrize("held", [TICKETS, TICKETS["Body"], TICKETS["Body"].tolist()])
def test_python_embeds_held_texts_and_names_the_option_if_it_is_missing(folder, held):
    with pytest.raises(InputError, match="--embed"):
        l1dist.build_graph(held, "out", workers=0)
    summary = l1dist.build_graph(held, "out", text="Body", embed="v.parquet", workers=0)
    assert (summary["rows"], summary["model"]) == (40, DEFAULT_MODEL)


def test_options_of_embedding_need_each_other(folder):
    with pytest.raises(InputError, match="--embed"):
        l1dist.cluster("t.csv", "out", 2, workers=0)
    with pytest.raises(SettingsError, match="add embed"):
        l1dist.cluster("t.csv", "out", 2, int8=True)
    with pytest.raises(SettingsError, match="embed needs text"):
        l1dist.cluster("t.csv", "out", 2, embed="v.parquet")


def test_new_texts_get_the_results_own_model_prompt_and_words(labelled):
    result = l1dist.load(labelled)
    vectors = load_encoder(prompt="query: ").encode(NEW).vectors
    predicted = result.predict(NEW)
    assert predicted["label"].tolist() == ["pets", "money"]
    pd.testing.assert_frame_equal(predicted, result.predict(vectors, text=NEW))
    pd.testing.assert_frame_equal(predicted, result.predict(pd.DataFrame({"a": NEW}), text="a"))
    pd.testing.assert_frame_equal(result.neighbors(NEW, 3), result.neighbors(vectors, 3))
    assert result.predict([]).empty


def test_missing_and_unreadable_texts_are_unknown(labelled):
    texts = pd.Series([NEW[0], None, "บัตรของฉันหมดอายุ"], index=[7, 8, 9])
    with pytest.warns(UserWarning, match="1 of the new texts"):
        predicted = l1dist.load(labelled).predict(texts)
    assert predicted["label"].isna().to_dict() == {7: False, 8: True, 9: True}


def test_the_predict_job_embeds_a_table_without_vectors(labelled, folder):
    new = pd.DataFrame({"body": NEW, "price": [1.5, 2.5], "weight": [0.1, 0.7]})
    new.to_csv("new.csv", index=False)
    options = {"text": "body", "keep": "price"}
    assert l1dist.predict(labelled, "new.csv", "out", **options)["model"] == DEFAULT_MODEL
    assert l1dist.predict(labelled, "new.csv", "out", **options)["status"] == "up-to-date"
    l1dist.predict(labelled, new, "held", **options)
    expected = l1dist.load(labelled).predict(NEW)
    for output in ("out", "held"):
        table = l1dist.load(output).table()
        assert table["confidence"].tolist() == pytest.approx(expected["confidence"].tolist())
        assert table["price"].astype(float).tolist() == [1.5, 2.5]
    assert not list(folder.glob("*.l1dist-work"))


def test_held_rows_of_another_model_are_refused(labelled, folder):
    l1dist.embed("t.csv", "plain.parquet", "body", workers=0)  # without the result's prompt
    frame = pd.read_parquet("plain.parquet")
    result = l1dist.load(labelled)
    for rows in (frame[:5], frame["embedding"], pq.read_table("plain.parquet")):
        with pytest.raises(InputError, match="embed them with that model"):
            result.predict(rows)
    with pytest.raises(InputError, match="embed them with that model"):
        l1dist.predict(labelled, frame, "out")
    own = result.predict(pd.read_parquet(labelled.parent / "v.parquet"))
    assert own["label"].tolist() == TICKETS["topic"].tolist()


def test_a_result_without_a_model_refuses_texts(folder):
    l1dist.cluster(np.random.default_rng(0).normal(size=(40, 3)), "out", 2, workers=0)
    assert l1dist.load("out").summary["model"] is None
    with pytest.raises(InputError, match="does not know which model"):
        l1dist.load("out").predict(NEW)
