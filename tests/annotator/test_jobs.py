"""Label jobs that ask an annotator."""

import json
import signal
import sys
from collections import Counter

import pandas as pd
import pytest

import l1dist
from l1dist.annotator.chat import ChatAnnotator
from l1dist.errors import InputError, SettingsError, TemporaryError
from tests import processes
from tests.annotator.chat_server import KEY
from tests.samples import blobs

NAMES = ["ant", "bee", "cow"]


class Rows:
    """A table with ids, texts and vectors, and an annotator that knows the true classes."""

    def __init__(self, folder):
        X, y = blobs(400, spread=2)
        self.folder = folder
        self.table = pd.DataFrame({"id": [f"r{row}" for row in range(len(y))], "vector": list(X)})
        self.table["text"] = [f"text {row}" for row in range(len(y))]
        self.truth = {f"r{row}": NAMES[code] for row, code in enumerate(y)}
        self.asked = []
        self.answers = folder / "answers.csv"

    def annotator(self, frame):
        self.asked += frame["id"].tolist()
        return [self.truth[id] for id in frame["id"]]

    def label(self, rows=slice(300), output="first", **options):
        defaults = {
            "ids": "id",
            "text": "text",
            "classes": NAMES,
            "annotator": self.annotator,
            "budget": 40,
            "answers": self.answers,
        }
        self.asked = []
        table = self.table.iloc[rows].reset_index(drop=True)
        return l1dist.label(table, self.folder / output, words=0, workers=0, **defaults | options)

    def labels(self, output="first"):
        return l1dist.load(self.folder / output).table().set_index("id")["label"].astype(str)

    def accuracy(self, output="first"):
        labels = self.labels(output)
        return (labels == labels.index.map(self.truth)).mean()

    def lines(self):
        return pd.read_csv(self.answers, keep_default_na=False)


@pytest.fixture
def rows(tmp_path):
    return Rows(tmp_path)


def test_one_job_asks_labels_and_audits_and_a_rerun_asks_nothing(rows):
    summary = rows.label()
    assert summary["asked"] == len(set(rows.asked)) == len(rows.asked) == 40
    lines = rows.lines()
    assert Counter(lines["purpose"]) == {"sample": 8, "doubtful": 24, "audit": 8}
    assert (summary["audit"]["by"], summary["audit"]["rows"]) == ("annotator", 8)
    assert rows.accuracy() > 0.95
    taught = l1dist.load(rows.folder / "first").table("suspects")
    assert not set(taught["id"]) & set(lines["id"][lines["purpose"] == "audit"])

    for options in ({}, {"budget": 10}, {"annotator": None}):
        again = rows.label(**options)
        assert (again["status"], again["asked"], rows.asked) == ("up-to-date", 0, [])
    assert rows.label(output="other", classes=None, annotator=None)["audit"] == summary["audit"]
    assert rows.label(budget=50, overwrite=True)["asked"] == 10
    assert rows.lines()["id"].is_unique


def test_a_budget_beyond_the_rows_asks_each_once_and_is_then_up_to_date(rows):
    summary = rows.label(slice(30), budget=1000)
    assert summary["asked"] == len(set(rows.asked)) == 30
    assert rows.accuracy() == 1
    assert rows.label(slice(30), budget=1000)["status"] == "up-to-date"


def test_a_later_night_asks_about_new_and_rewritten_rows_and_extends_the_audit(rows):
    rows.label()
    lines = rows.lines()
    staying = lines[lines["id"].str[1:].astype(int) >= 50]
    rewritten = staying.groupby("purpose")["id"].first()
    rows.table.loc[rows.table["id"].isin(rewritten), "text"] += ", rewritten"

    summary = rows.label(slice(50, 400), "second", previous=rows.folder / "first")
    tonight = rows.lines()[len(lines) :].set_index("id")
    assert summary["asked"] == len(tonight) == 40
    assert set(tonight.index) & set(lines["id"]) == set(rewritten)
    assert tonight.loc[rewritten["audit"], "purpose"] == "audit"
    assert all(int(id[1:]) >= 300 for id in tonight.index[tonight["purpose"] == "sample"])
    assert (tonight["purpose"] == "sample").sum() == 8
    assert summary["audit"]["covered"] == 1
    assert summary["audit"]["rows"] == (staying["purpose"] == "audit").sum() + 7
    assert rows.accuracy("second") > 0.95


def test_answers_follow_their_texts_when_row_numbers_move(rows):
    def by_text(frame):
        return [rows.truth[f"r{text[5:]}"] for text in frame["text"]]

    rows.table = rows.table.drop(columns="id")
    rows.label(ids=None, annotator=by_text)
    rows.label(slice(7, 300), "second", ids=None, annotator=None)
    table = l1dist.load(rows.folder / "second").table()
    assert (table["label"] == by_text(table)).mean() > 0.95


def test_people_beat_the_annotator_in_labels_and_in_the_audit(rows):
    rows.label()
    overruled = rows.lines().groupby("purpose")["id"].first().tolist()
    people = pd.DataFrame({"id": overruled, "label": "fox", "verified": True})
    options = {"labels": people, "classes": [*NAMES, "fox"], "budget": 0}
    assert rows.label(output="second", **options)["audit"]["rows"] == 7
    assert (rows.labels("second")[overruled] == "fox").all()

    audited = [f"r{row}" for row in range(0, 320, 8)]
    form = pd.DataFrame({"id": audited, "label": [rows.truth[id] for id in audited]})
    audit = rows.label(slice(320), "third", audit=form)["audit"]
    assert (audit["by"], audit["rows"]) == ("forms", 40)
    assert not set(rows.asked) & set(audited)
    assert "audit" not in rows.lines()["purpose"][40:].tolist()


def test_old_answers_follow_a_rename_and_are_asked_again_after_a_split(rows):
    rows.label()
    with pytest.raises(InputError, match=r'the class "cow", which --classes does not list'):
        rows.label(output="second", classes=["ant", "bee", "ox"])
    renamed = pd.DataFrame({"name": ["ant", "bee", "ox"], "also": ["", "", "cow"]})
    rows.label(output="second", classes=renamed, annotator=None)
    assert (rows.labels("second") == rows.labels().replace("cow", "ox")).mean() > 0.99

    cows = rows.lines().query("label == 'cow'")["id"]
    for id, vector in zip(rows.table["id"], rows.table["vector"], strict=True):
        if rows.truth[id] == "cow":
            rows.truth[id] = "bull" if vector[3] > 0 else "calf"
    split = {"classes": ["ant", "bee", "bull", "calf"], "unlabelled": "cow", "budget": 60}
    rows.label(output="third", previous=rows.folder / "first", allow="lost-class", **split)
    assert set(cows) <= set(rows.asked)
    assert rows.accuracy("third") > 0.85


def test_a_class_whose_answered_rows_have_left_is_asked_for_again(rows):
    rows.label()
    left = rows.table["id"][:300].isin(rows.lines().query("label == 'cow'")["id"])
    rows.label(left.index[~left], "second", previous=rows.folder / "first", budget=4)
    assert "cow" in rows.labels("second").tolist()

    rows.answers.unlink()
    with pytest.raises(InputError, match="restore the file"):
        rows.label(output="third", previous=rows.folder / "first")


def test_a_function_gets_the_ids_the_texts_and_the_kept_columns(rows):
    frames = []

    def annotator(frame):
        frames.append(frame)
        return frame["kind"]

    rows.table["kind"] = rows.table["id"].map(rows.truth)
    rows.label(annotator=annotator, keep="kind", budget=20)
    shown = pd.concat(frames).set_index("id")
    assert shown.equals(rows.table.set_index("id").loc[shown.index, ["text", "kind"]])
    assert rows.accuracy() > 0.9


def test_tags_are_asked_for_as_lists(rows):
    tags = {"ant": ["ant"], "bee": ["ant", "bee"], "cow": []}
    rows.truth = {id: tags[name] for id, name in rows.truth.items()}
    summary = rows.label(multi_label=True, budget=50)
    assert set(rows.lines()["label"]) == {"ant", "ant|bee", "[]"}
    assert summary["audit"]["accuracy"] >= 0.8
    assert 'no row can get "cow"' in " ".join(summary["warnings"])
    assert rows.label(multi_label=True, budget=50)["status"] == "up-to-date"


@pytest.mark.parametrize(
    ("fault", "error"), [(ConnectionError, TemporaryError), (KeyError, InputError)]
)
def test_a_function_that_raises_loses_no_reply_and_no_budget(rows, fault, error):
    def failing(frame):
        if rows.asked:
            raise fault("down")
        return rows.annotator(frame)

    with pytest.raises(error, match="raised"):
        rows.label(annotator=failing)
    assert len(rows.lines()) == 8
    assert rows.label()["asked"] == 32
    assert rows.lines()["id"].is_unique


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"budget": None}, SettingsError, "needs budget"),
        ({"classes": None}, SettingsError, "needs classes"),
        ({"annotator": "http://127.0.0.1:1/v1"}, SettingsError, "needs annotator_model"),
        ({"annotator": "no_such_module:ask"}, SettingsError, "cannot be loaded"),
        ({"annotator": None}, InputError, "does not exist"),
        ({"class_shares": "ant=0.5,bee=0.5"}, InputError, "disagree on the classes"),
        ({"annotator": lambda frame: ["ant"]}, InputError, "returned 1 replies for 8 rows"),
    ],
)
def test_a_wrong_setup_stops_before_any_answer(rows, options, error, message):
    with pytest.raises(error, match=message):
        rows.label(**options)
    assert rows.asked == []


def test_a_killed_job_resumes_and_in_all_asks_no_row_twice_and_keeps_its_budget(
    rows, serve, command
):
    def respond(text, request):
        return json.dumps({"label": rows.truth[f"r{text[5:]}"]})

    server = serve(lambda *request: respond(*request) if len(server.requests) <= 30 else None)
    rows.table.to_parquet(rows.folder / "rows.parquet")
    (rows.folder / "classes.csv").write_text("\n".join(["name", *NAMES]))
    job = rows.folder / "job.toml"
    job.write_text(
        'job = "label"\ninput = "rows.parquet"\noutput = "first"\nids = "id"\ntext = "text"\n'
        'words = 0\nclasses = "classes.csv"\nanswers = "answers.csv"\nbudget = 100\njson = true\n'
        f'annotator = "{server.url}"\nannotator_model = "small"\n[dask]\nworkers = 0\n'
    )
    assert json.loads(command("plan", job, "--json").out)["questions"] == 100
    assert server.requests == []
    with processes.command("run", job) as process:
        processes.until(lambda: len(server.requests) > 30 or not process.running)
        process.send(signal.SIGKILL)
        process.wait()

    server.respond = respond
    summary = json.loads(command("run", job).out)
    lines = rows.lines()
    lost = (lines["purpose"] == "lost").sum()
    assert 1 <= lost <= ChatAnnotator.calls_at_once
    assert 100 - lost <= len(server.texts) == len(set(server.texts)) <= 100
    assert len(lines) == 100
    assert summary["resumed"]
    assert summary["audit"]["rows"] == 20
    assert json.loads(command("plan", job, "--json").out)["questions"] == 0
    assert not list(rows.folder.glob("*.l1dist-work"))
    stored = [path.read_bytes() for path in rows.folder.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in content for content in stored)


def test_a_function_beside_the_job_file_is_found(rows, command, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    rows.table.to_parquet(rows.folder / "rows.parquet")
    (rows.folder / "classes.csv").write_text("\n".join(["name", *NAMES]))
    (rows.folder / "my_oracle.py").write_text(f"def ask(rows): return rows.id.map({rows.truth})")
    (rows.folder / "job.toml").write_text(
        'job = "label"\ninput = "rows.parquet"\noutput = "first"\nids = "id"\nbudget = 25\n'
        'classes = "classes.csv"\nanswers = "answers.csv"\nannotator = "my_oracle:ask"\n'
    )
    command("run", rows.folder / "job.toml", "--set", "dask.workers=0")
    assert rows.accuracy() > 0.9
