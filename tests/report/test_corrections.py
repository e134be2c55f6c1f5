"""Correcting labels in the report, in a real browser."""

import csv
import io
import shlex

import pandas as pd
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from l1dist.io.formulas import guard
from tests.report.samples import (
    FREE,
    IDS,
    MARKUP,
    NAMES,
    TOPICS,
    WRONG,
    y,
)
from tests.report.steps import correct, download, entered, find, hand_in, offered


def test_a_correction_survives_a_reload_and_reaches_the_next_run(
    made, report, page, command, tmp_path, monkeypatch
):
    report(made.label)
    page.locator("#suspects .facts button", has_text="onerror").first.click()
    wanted = {IDS[WRONG]: MARKUP} | dict(zip(IDS[FREE], NAMES[[0, 1, 2, 2, 1]], strict=True))
    wanted |= dict.fromkeys(IDS[y == 3][:3], "dog")
    for id, name in [*list(wanted.items())[1:], ("r0", "a slip")]:
        find(page, id).locator("input").fill(name)
    page.locator("#entries tr", has_text="a slip").get_by_text("Undo").click()
    report(made.cluster)
    expect(page.locator("#kept")).to_contain_text("None yet")
    report(made.label)
    expect(page.locator("#pending")).to_have_text("9 corrections to download")

    form, result = hand_in(page, command, tmp_path, monkeypatch)
    expect(page.locator("#pending")).to_be_hidden()
    assert form.read_bytes().startswith(b"\xef\xbb\xbfid,label,")
    lines = list(csv.reader(io.StringIO(form.read_text("utf-8-sig"))))[1:]
    assert [line[0] for line in lines] == guard(pa.array(list(wanted))).to_pylist()
    assert not [cell for line in lines for cell in line if cell.startswith(tuple("=+-@"))]
    found = result.table().set_index("id")
    assert found["label"][list(wanted)].to_dict() == wanted
    assert (found["label"][IDS[y == 3]] == "dog").all()
    assert result.summary["graph"]["reused"]  # so the command kept --neighbors

    report(result.summary["output"])
    assert "changed class" in page.inner_text("#news")
    assert "dog" in page.inner_text("#moves")
    assert "Not known yet" in page.inner_text("#trust")
    assert "precision" not in page.inner_text("#trust")


def test_several_labels_a_row_are_shown_and_corrected(
    made, report, page, command, tmp_path, monkeypatch
):
    sets = [["a|b"], ["a|b", "c"], ["d"], []]
    given = pd.DataFrame({"id": IDS[:200], "label": [sets[kind] for kind in y[:200]]})
    given.to_parquet(labels := tmp_path / "labels.parquet")
    made.jobs.label(made.rows, labels, multi_label=True, **made.named)
    report(made.jobs.output)
    both = find(page, IDS[FREE[0]]).locator(".facts button", has_text="label")
    assert sorted(both.locator("bdi").all_inner_texts()) == ["a|b", "c"]
    both.click()
    correct(page, IDS[FREE[1]], "c|D")
    assert "c|d" in offered(page)
    page.locator("#found").get_by_role("button", name="Yes").click()
    correct(page, IDS[FREE[2]], "[]")
    _, result = hand_in(page, command, tmp_path, monkeypatch)
    found = result.table()["label"]
    assert [sorted(tags) for tags in found[FREE[:3]]] == [["a|b", "c"], ["c", "d"], []]
    report(result.summary["output"])
    expect(page.locator("#notices")).to_contain_text("3 corrections that you typed are in this")


def test_known_and_new_names_are_offered_and_a_near_miss_is_questioned(topics, report, page):
    report(topics.label)
    correct(page, "m-2000", "complaint")
    card = find(page, "m-2001")
    card.locator("input").focus()
    assert sorted(offered(page)) == sorted([*TOPICS, "complaint"])

    question = card.locator(".question")
    slips = {"card_arival": "card_arrival", "Card Fee": "card_fee", "complanit": "complaint"}
    for typed, meant in slips.items():
        card.locator("input").fill(typed)
        expect(question).to_contain_text(f"Did you mean {meant}?")
        expect(page.locator("#cautions")).to_contain_text(typed)
        question.get_by_role("button", name="Yes").click()
        expect(card.locator("input")).to_have_value(meant)
        expect(card.locator("input")).to_be_focused()
    for other in ("card_fee_2", "mortgage"):
        card.locator("input").fill(other)
        expect(question).to_be_empty()

    card.locator("input").fill("pin_fees")
    question.get_by_role("button", name="No, keep mine").click()
    report(topics.label)
    assert entered(page) == ["pin_fees", "complaint"]
    assert "Did you mean" not in page.inner_text("#form")


def test_the_command_runs_after_a_typo_that_became_a_class_is_repaired(
    topics, report, page, command, tmp_path, monkeypatch
):
    id, topic = topics.table.loc[2000, ["id", "topic"]]
    report(topics.label)
    correct(page, id, "zzz")
    assert "lost-class" not in page.inner_text("#command")
    _, with_typo = hand_in(page, command, tmp_path, monkeypatch)
    assert with_typo.explain(id)["label"] == "zzz"

    report(with_typo.summary["output"])
    correct(page, id, topic)
    expect(page.locator("#cautions")).to_contain_text("No label will name “zzz” any more")
    _, repaired = hand_in(page, command, tmp_path, monkeypatch)
    assert repaired.explain(id)["label"] == topic
    assert "zzz" not in set(repaired.table()["label"])

    words = shlex.split(page.inner_text("#next-report code"))
    command(*words[1:])
    page.goto((tmp_path / words[-1]).as_uri())
    correct(page, "m-2001", topic)
    assert "zzz" not in offered(page)
    assert "lost-class" not in page.inner_text("#command")


def test_undo_keeps_the_place_and_the_focus(topics, report, page):
    report(topics.label)
    for number in range(14):
        correct(page, f"m-{2000 + number}", TOPICS[number])
    page.locator("#entries").get_by_role("button", name="Show more").click()
    undo = page.locator("#entries").get_by_role("button", name="Undo")
    undo.nth(11).focus()
    top = undo.nth(11).bounding_box()["y"]
    page.keyboard.press("Enter")
    assert entered(page) == [TOPICS[number] for number in range(13, -1, -1) if number != 2]
    expect(undo.nth(11)).to_be_focused()
    assert abs(undo.nth(11).bounding_box()["y"] - top) < 2
    for _ in range(13):
        page.keyboard.press("Enter")
    expect(page.locator("#kept")).to_contain_text("None yet")
    expect(page.locator("#kept")).to_be_focused()
    expect(page.locator("#kept")).to_be_in_viewport()


REFUSALS = {
    "blocked": "Object.defineProperty(window, 'localStorage', {get() { throw Error('denied'); }})",
    "full": "Storage.prototype.setItem = () => { throw Error('quota'); }",
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_browser_that_keeps_nothing_says_so_and_still_downloads(
    topics, report, page, tmp_path, refusal
):
    def holds_back():
        return not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    page.add_init_script(REFUSALS[refusal])
    report(topics.label)
    correct(page, "m-2000", "card_fee")
    correct(page, "m-2001", "pin_fee")
    expect(page.locator("#pending")).to_contain_text("not kept by this browser")
    assert holds_back()
    assert pd.read_csv(download(page, tmp_path))["label"].tolist() == ["card_fee", "pin_fee"]
    assert not holds_back()
