"""The report's steps for an audit, run as they are shown."""

import shlex

import openpyxl
import pandas as pd

import l1dist
from tests.report.samples import topics_table


def fill_in(form, truth):
    """Types each row's true class into a workbook, and returns the rows' ids."""
    book = openpyxl.load_workbook(form)
    lines = list(book.worksheets[0].iter_rows(min_row=2, max_col=2))
    for id, label in lines:
        label.value = truth[id.value]
    book.save(form)
    return {id.value for id, _ in lines}


def test_an_audit_and_then_a_larger_one_run_as_shown(
    topics, report, page, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    truth = topics.table.set_index("id")["topic"]
    report(topics.label)
    assert page.locator("#trust a[href='#audit']").count() == 1
    audited = set()
    for total in (400, 800):
        page.locator("#todo a[href='#audit']").click()
        steps = page.locator("#audit .command code").all_inner_texts()
        draw, label, write = [shlex.split(step)[1:] for step in steps]
        command(*draw)
        audited |= fill_in(draw[2], truth)
        command(*label)
        command(*write)
        page.goto((tmp_path / write[-1]).as_uri())
        page.wait_for_selector("body[data-ready]")
        audit = l1dist.load(label[2]).summary["audit"]
        assert audit["rows"] == len(audited) == total
        assert f"by an audit of {total} random rows" in page.inner_text("#trust")


def test_an_audit_of_an_annotators_job_is_python_and_asks_nothing_more(
    jobs, report, page, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    table = topics_table(300, 3)
    truth = table.set_index("id")["topic"]
    rows = pd.DataFrame(table[["id", "text", "vector"]])
    classes = sorted(set(truth))
    asking = {"annotator": lambda asked: truth[asked["id"]].tolist(), "budget": 40}
    options = {"ids": "id", "text": "text", "words": 0, "classes": classes}
    jobs.label(rows, None, answers=tmp_path / "answers.csv", **asking, **options)
    report(jobs.output)
    draw, label, _ = page.locator("#audit .command code").all_inner_texts()
    words = shlex.split(draw)
    command(*words[1:])
    fill_in(words[3], truth)
    summary = eval(label, {"l1dist": l1dist, "input": rows, "classes": classes})
    assert summary["audit"]["by"] == "forms"
    assert summary["asked"] == 0
