"""Correcting labels in the report, in a real browser."""

import csv
import io

import pandas as pd
import pyarrow as pa
from playwright.sync_api import expect

from l1dist.io.formulas import guard
from tests.report.samples import (
    FREE,
    IDS,
    MARKUP,
    NAMES,
    WRONG,
    y,
)
from tests.report.steps import find, hand_in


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
    find(page, IDS[FREE[1]]).locator("input").fill("c|d")
    find(page, IDS[FREE[2]]).locator("input").fill("[]")
    found = hand_in(page, command, tmp_path, monkeypatch)[1].table()["label"]
    assert [sorted(tags) for tags in found[FREE[:3]]] == [["a|b", "c"], ["c", "d"], []]
