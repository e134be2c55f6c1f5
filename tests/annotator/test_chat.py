"""Asking a server on loopback, without a job around it."""

import json
import os
import threading
from collections import Counter

import pytest

from l1dist.annotator import chat
from l1dist.annotator.answers_file import SAMPLE, AnswersFile
from l1dist.annotator.asking import Asker, Errand
from l1dist.annotator.chat import ChatAnnotator
from l1dist.annotator.questions import Question
from l1dist.annotator.replies import ReplyReader
from l1dist.errors import InputError, TemporaryError
from l1dist.labels.given import ClassTable
from tests.annotator.chat_server import KEY, Failure

TABLE = ClassTable(["cat", "dog"], ["it purrs", "dog"])
CAT = json.dumps({"label": "cat"})


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "answers.csv")


def ask(server, path, count):
    """Ask about the texts `text 0`, `text 1` and so on, and return the stored labels by text."""
    reader = ReplyReader(TABLE, multi_label=False)
    annotator = ChatAnnotator(server.url, "small", TABLE, reader, multi_label=False)
    questions = [Question(row, row, f"text {row}") for row in range(count)]
    file = AnswersFile(path)
    try:
        with file.appending([]):
            errands = [Errand(question, SAMPLE, "of-9-rows") for question in questions]
            Asker(annotator, file, "run").ask(errands, lambda lines: None)
    finally:
        annotator.close()
    return stored(path)


def stored(path):
    return {line.text: line.label for line in AnswersFile(path).lines}


def test_several_requests_go_at_once_with_the_key_and_a_closed_list(serve, path):
    together = threading.Barrier(ChatAnnotator.calls_at_once, timeout=60)

    def respond(text, request):
        together.wait()
        return CAT

    server = serve(respond)
    assert ask(server, path, 16) == {f"text {row}": "cat" for row in range(16)}
    assert server.keys == {KEY}
    request = server.requests[0]
    schema = request["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["label"]["enum"] == ["cat", "dog"]
    assert '"cat": it purrs' in request["messages"][0]["content"]
    assert "text 0" not in request["messages"][0]["content"]


@pytest.mark.parametrize("option", ["response_format", "temperature"])
def test_a_server_that_refuses_an_option_is_asked_without_it(serve, path, option):
    server = serve(lambda text, request: Failure(400) if option in request else "Dog.")
    assert Counter(ask(server, path, 30).values()) == {"dog": 30}
    assert option not in server.requests[-1]
    assert len(server.requests) <= 30 + 2 * ChatAnnotator.calls_at_once


@pytest.mark.parametrize("status", [429, 500])
def test_a_busy_server_is_tried_again(serve, path, status):
    server = serve(lambda text, _: Failure(status) if server.texts.count(text) < 3 else CAT)
    assert Counter(ask(server, path, 10).values()) == {"cat": 10}


@pytest.mark.parametrize("status", [429, 500])
def test_an_outage_is_temporary_and_costs_no_reply_and_no_budget(serve, path, status):
    server = serve(lambda text, _: CAT if int(text[5:]) < 10 else Failure(status))
    with pytest.raises(TemporaryError, match=f"status {status}"):
        ask(server, path, 200)
    assert stored(path) == {f"text {row}": "cat" for row in range(10)}
    assert len(set(server.texts)) < 100


def test_a_server_that_hangs_is_an_outage(serve, path, monkeypatch):
    monkeypatch.setattr(chat, "TIMEOUT", 0.1)
    monkeypatch.setattr(chat, "RETRIES", 0)
    with pytest.raises(TemporaryError, match="no reply within"):
        ask(serve(lambda text, _: None), path, 200)
    assert stored(path) == {}


def test_a_row_that_the_server_fails_on_or_refuses_does_not_stop_the_others(serve, path):
    failures = {"text 3": Failure(500), "text 15": Failure(400, {"message": "too long"})}
    labels = ask(serve(lambda text, _: failures.get(text, CAT)), path, 20)
    assert "text 3" not in labels
    assert Counter(labels.values()) == {"cat": 18, "": 1}


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Failure(401, {"message": f"Wrong key {KEY[:9]}***"}), "refused the key in OPENAI_API_KEY"),
        (Failure(404, {"message": f"No model for {KEY}"}), "does not serve the model 'small'"),
        (Failure(400, {"code": "model_not_found"}), "does not serve the model 'small'"),
        (Failure(429, {"code": "insufficient_quota"}), "no credit left"),
    ],
)
def test_a_refused_key_or_model_stops_at_once_and_the_key_is_not_shown(serve, path, failure, cause):
    server = serve(lambda text, _: failure)
    with pytest.raises(InputError, match=cause) as caught:
        ask(server, path, 200)
    assert KEY[:9] not in str(caught.value)
    assert len(set(server.texts)) <= ChatAnnotator.calls_at_once
    assert stored(path) == {}


def test_mostly_nonsense_stops_early_and_a_repeated_key_is_not_stored(serve, path):
    server = serve(lambda text, _: f"Hello, {KEY}!")
    with pytest.raises(InputError, match=r'are no class, such as "Hello, \*\*\*!"'):
        ask(server, path, 200)
    assert len(stored(path)) == len(server.texts) < 40
    assert {line.reply for line in AnswersFile(path).lines} == {"Hello, ***!"}


def test_some_nonsense_is_recorded_as_no_answer(serve, path):
    server = serve(lambda text, _: "hamster" if int(text[5:]) % 3 == 0 else CAT)
    assert Counter(ask(server, path, 60).values()) == {"cat": 40, "": 20}


def test_texts_go_to_no_other_address(serve, path, monkeypatch):
    other = serve(lambda text, _: CAT)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("HTTP_PROXY", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, other.url)
    moved = Failure(307, headers={"Location": f"{other.url}/chat/completions"})
    with pytest.raises(InputError, match="redirects"):
        ask(serve(lambda text, _: moved), path, 3)
    assert other.requests == []
