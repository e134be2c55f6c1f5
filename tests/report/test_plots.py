"""The plots of true counts and of confusions, in a real browser."""

import re

import pytest

import l1dist

# For each line: its text, and where each of its marks starts and ends, as shares of the axis.
LINES = """section => {
  for (const more of section.querySelectorAll(".more button")) while (!more.hidden) more.click();
  return [...section.querySelectorAll(".line:not(.scale)")].map(line => {
    const axis = line.querySelector(".track").getBoundingClientRect();
    const marks = [...line.querySelectorAll(".track i")].map(mark => {
      const box = mark.getBoundingClientRect();
      return [box.left, box.right].map(x => (x - axis.left) / axis.width);
    });
    const names = [...line.querySelectorAll("bdi")].map(name => name.textContent);
    return {names, marks, figures: line.querySelector(".figures").textContent};
  });
}"""


def plotted_confusions(page):
    lines = page.locator("#confusions").evaluate(LINES)
    end = int(page.locator("#confusions .ticks span").last.inner_text())
    found = {}
    for line in lines:
        count, of = map(int, re.findall(r"\d+", line["figures"]))
        assert line["marks"][0][1] == pytest.approx(count / end, abs=0.02)
        found[tuple(line["names"])] = (count, of)
    return found


def tabled_confusions(result):
    table = result.table("confusion")
    table["of"] = table.groupby("true")["rows"].transform("sum")
    mistakes = table[table["true"] != table["label"]]
    assert len(mistakes) > 15
    return {(line.true, line.label): (line.rows, line.of) for line in mistakes.itertuples()}


def test_without_an_audit_the_confusions_are_those_of_held_out_labels(topics, report, page):
    report(topics.label)
    assert plotted_confusions(page) == tabled_confusions(l1dist.load(topics.label))
    assert "held-out labels" in page.inner_text("#confusions")
    assert page.locator("#counts").count() == 0


def test_an_audit_gives_each_class_a_true_count_and_its_confusions(topics, report, page):
    unlabelled = topics.table[~topics.table["id"].isin(topics.given["id"])]
    audit = unlabelled.sample(400, random_state=0).rename(columns={"topic": "label"})
    audit = audit[["id", "label"]].reset_index(drop=True)
    audit.loc[:39, "label"] = audit["label"][40:80].to_numpy()
    topics.jobs.label(topics.rows, topics.labels, audit=audit, **topics.options)
    result = l1dist.load(topics.jobs.output)
    report(topics.jobs.output)

    classes = result.table("classes").set_index("label")
    lines = page.locator("#counts").evaluate(LINES)
    end = int(page.locator("#counts .ticks span").last.inner_text())
    assert len(lines) == 75
    for line in lines:
        size, estimate, low, high = classes.loc[
            line["names"][0], ["size", "estimate", "low", "high"]
        ]
        assert line["figures"] == f"{size} → {estimate} ({low} to {high})"
        bar, interval, dot = line["marks"]
        drawn = [bar[1], *interval, sum(dot) / 2]
        assert drawn == pytest.approx([size / end, low / end, high / end, estimate / end], abs=0.02)
    assert plotted_confusions(page) == tabled_confusions(result)
    assert "400 audited rows" in page.inner_text("#confusions")
