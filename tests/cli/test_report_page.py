"""The report in a real browser, on real results."""

import csv
import io
import re
import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from playwright.sync_api import expect

import l1dist
from l1dist.io.formulas import guard
from l1dist.report import content
from l1dist.tables.kinds.map import selection
from tests.doors import Jobs
from tests.samples import blobs, few_labels, knn_weights

MARKUP = r"</script><img src=x onerror=alert(1)> $$\frac{$$ \(x\) @id"
X, y = blobs(640, centres=4)
for blob in range(4):  # paraphrases of one row, in the very middle
    middle = np.flatnonzero(y == blob)[60:75]
    X[middle] = X[y == blob].mean(axis=0) + X[middle] / 100 - X[middle].mean(axis=0) / 100
NAMES = np.array([MARKUP, "=1+1", '猫, "cat"', "dog"])
LABELLED = np.flatnonzero((few_labels(y, 25) >= 0) & (y < 3))  # nobody has seen a dog
WRONG, FREE = LABELLED[y[LABELLED] == 0][0], np.flatnonzero(y == 1)[-5:]
IDS = np.array([f"r{row}" for row in range(len(X))], object)
IDS[FREE] = ["=cmd|x", "007", "a;@b", "9007199254740993", 'it\'s, "so"']
TEXT = np.array(
    [f"{('ant', 'bee', 'cow', 'dog')[k]} w{row}x {MARKUP}" for row, k in enumerate(y)], "T"
)
TEXT[WRONG] = "long " * 600 + "ending"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "it's here"
    folder.mkdir()
    made = SimpleNamespace(jobs=Jobs(folder), rows=folder / "rows.parquet", pages={})
    pd.DataFrame({"key": IDS, "words": TEXT.tolist(), "v": list(X)}).to_parquet(made.rows)
    given = pd.DataFrame(
        {"id": IDS[LABELLED], "label": NAMES[y + (np.arange(640) == WRONG)][LABELLED]}
    )
    given.to_parquet(labels := folder / "labels.parquet")
    made.given, made.named = given, {"ids": "key", "text": "words"}
    made.jobs.label(made.rows, labels, neighbors=8, **made.named)
    made.label = made.jobs.output
    made.jobs.cluster(made.rows, 4, **made.named)
    made.cluster = made.jobs.output
    return made


@pytest.fixture
def report(made, page, command):
    """Opens a result's report. At the end, nothing has been fetched, run or complained of.

    The tests share each result's page, unless they ask for a `fresh` one.
    """
    trouble = []
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request))
    page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))

    def show(result, *, fresh=False):
        pages = {} if fresh else made.pages
        if result not in pages:
            pages[result] = made.jobs.path(".html")
            command("report", result, pages[result])
        page.goto(pages[result].as_uri())
        page.wait_for_selector("body[data-ready]")
        assert not re.search(r"\b(undefined|null|NaN|nan|None(?! yet))\b", page.inner_text("body"))
        assert page.locator("img").count() == 0

    yield show
    assert trouble == []


def find(page, id):
    page.fill("#search", id)
    card = page.locator("#found article").first
    expect(card.locator(".notes bdi").first).to_have_text(id)
    return card


def listed(page, section):
    return page.locator(f"#{section} article .notes bdi:first-child").all_inner_texts()


def model(page, name, value):
    return page.evaluate(f"Bokeh.documents[0].get_model_by_name('{name}').{value}")


def hand_in(page, command, folder, monkeypatch):
    """Downloads the form, and runs the page's command. Returns the form and the new result."""
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(form := folder / download.value.suggested_filename)
    words = shlex.split(page.inner_text("#command code"))
    monkeypatch.chdir(folder)
    command(*words[1:])
    return form, l1dist.load(words[3])


def test_the_map_zooms_pans_picks_out_a_class_and_tells_a_rows_text(made, report, page):
    report(made.label)
    drawn = l1dist.load(made.label).table("map").set_index("id")
    assert sorted(model(page, "source", "data.x")) == sorted(drawn["x"])
    page.locator("#view").scroll_into_view_if_needed()
    page.fill("#search", f"w{FREE[1]}x")
    expect(page.locator("#matches")).to_have_text("1 row")
    ring = page.locator("#ring").bounding_box()
    page.mouse.move(x := ring["x"] + 9, top := ring["y"] + 9)
    expect(page.locator("#tip")).to_contain_text(TEXT[FREE[1]])

    def span():
        return np.array([model(page, "x", "start"), model(page, "x", "end")])

    whole = span()
    page.mouse.wheel(0, -300)
    page.mouse.down()
    zoomed = span()
    page.mouse.move(x + 80, top, steps=3)
    page.mouse.up()
    assert np.ptp(zoomed) < 0.8 * np.ptp(whole)
    assert (span() < zoomed).all()
    page.press("#view", "0")
    np.testing.assert_allclose(span(), whole)
    page.press("#view", "+")
    page.press("#view", "ArrowRight")
    assert np.ptp(span()) < np.ptp(whole)
    assert span().mean() > whole.mean()

    page.fill("#search", "")
    page.locator("#legend button", has_text="=1+1").press("Enter")
    size = (drawn["label"] == "=1+1").sum()
    expect(page.locator("#matches")).to_contain_text(f"{size} rows of =1+1")
    colours = model(page, "source", "data.colour")
    assert len(set(colours)) == 2
    assert colours.count(colours[-1]) == size
    page.locator("#legend button", has_text="=1+1").click()
    assert len(set(model(page, "source", "data.colour"))) == drawn["label"].nunique(dropna=False)
    page.select_option("#colour", "novelty")
    assert len(set(model(page, "source", "data.colour"))) > 20
    assert MARKUP in page.locator("#captions bdi").all_text_contents()


def test_a_search_explains_a_row_and_lists_lead_to_the_rest(made, report, page, command, tmp_path):
    report(made.label)
    expected = l1dist.load(made.label).explain(IDS[FREE[3]])
    card = find(page, IDS[FREE[3]])
    assert card.locator(".text").inner_text() == expected["text"]
    for role, key in ("label", "label"), ("runner-up", "runner_up"):
        assert expected[key] in card.locator(".facts button", has_text=role).inner_text()
    near = card.locator(".why li").all_inner_texts()
    assert near == [f"{row['text']}\n{row['given']}" for row in expected["nearest_labelled"]]
    page.fill("#search", "COW frac")
    expect(page.locator("#matches")).to_contain_text("160 rows")

    assert {y[list(IDS).index(id)] for id in listed(page, "unlike")} == {3}
    expect(page.locator("#unlike .more")).to_contain_text(f"5 of {len(X) - len(LABELLED)}")
    while (more := page.locator("#unlike .more button")).is_visible():
        more.press("Enter")
    assert len(set(listed(page, "unlike"))) == selection.MOST_LISTED
    *words, file = shlex.split(page.inner_text("#unlike .command code"))[1:]
    command(*words, tmp_path / file)
    assert pd.read_csv(tmp_path / file)["novelty"].count() == len(X)

    assert listed(page, "suspects")[0] == IDS[WRONG]
    assert "ending" not in page.inner_text("#suspects")
    page.locator("#suspects").get_by_text("Show more (3,006 characters)").click()
    assert TEXT[WRONG] in page.inner_text("#suspects")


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


def test_clusters_show_different_rows_and_take_names_on_a_dark_phone(
    made, report, page, command, tmp_path, monkeypatch
):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    report(made.cluster)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 50
    for line in page.locator("#classes tbody tr").all():
        rows = [int(row) for row in re.findall(r"w(\d+)x", line.locator("ul").inner_text())]
        apart = np.linalg.norm(X[rows] - X[np.roll(rows, 1)], axis=1)
        assert apart.min() > 1
        word = line.locator("[data-heading=Keywords]").inner_text().split(",")[0]
        assert word == TEXT[rows[0]][:3]
        line.locator("input").fill(word)
    found = hand_in(page, command, tmp_path, monkeypatch)[1].table()
    assert found["label"].tolist() == np.array(["ant", "bee", "cow", "dog"])[y].tolist()


def test_an_audit_and_sources_are_shown_for_a_given_graph_from_memory(made, report, page):
    votes = pd.DataFrame({"id": LABELLED, "label": NAMES[y[LABELLED]]})
    votes = pd.concat([votes.assign(source=MARKUP), votes.assign(source="rules")])
    audited = np.setdiff1d(np.arange(len(X)), LABELLED)[::2]
    audit = pd.DataFrame({"id": audited, "label": NAMES[y[audited]]})
    made.jobs.label(graph := knn_weights(X), votes, audit=audit)
    report(made.jobs.output)
    figures = made.jobs.summary["audit"]
    for share in (figures["accuracy"], *figures["interval"]):
        assert f"{share:.1%}" in page.inner_text("#trust")
    assert MARKUP in page.inner_text("#sources")
    for line in l1dist.load(made.jobs.output).table("classes").itertuples():
        assert f"{line.estimate} ({line.low} to {line.high})" in page.inner_text("#classes")
    near = find(page, str(FREE[0])).locator(".why li").all_inner_texts()
    assert len(near) > 1
    assert {line.split("\n")[1] for line in near} == {"=1+1"}
    assert {int(line.split()[1]) for line in near} <= set(LABELLED)

    page.locator("#found input").first.fill(MARKUP)
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(made.jobs.folder / download.value.suggested_filename)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(made.jobs.folder)
        names = {"l1dist": l1dist, "input": graph, "labels": votes, "audit": audit}
        summary = eval(page.inner_text("#command code"), names)
    assert l1dist.load(summary["output"]).table()["label"][FREE[0]] == MARKUP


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


def test_a_large_result_shows_a_sample_and_says_so(made, report, page, monkeypatch):
    for name, value in {"MOST_ROWS": 200, "MOST_LISTED": 10, "MOST_LABELLED": 30}.items():
        monkeypatch.setattr(selection, name, value)
    monkeypatch.setattr(content, "TEXT_BYTES", 12_000)
    report(made.label, fresh=True)
    assert "a sample of 200 of the 640 rows" in page.inner_text("#sample")
    held = l1dist.load(made.label).table("map")["id"].tolist()
    assert {*listed(page, "suspects"), *listed(page, "next"), *listed(page, "unlike")} <= {*held}
    page.fill("#search", absent := next(id for id in IDS[100:] if id not in held))
    expect(page.locator("#matches")).to_have_text("0 rows in this page's sample")
    words = shlex.split(page.locator("#found code").last.inner_text())
    assert words == ["l1dist", "explain", str(made.label), absent]
    page.locator("#suspects").get_by_text("Show more (3,006 characters)").click()
    assert re.search(r"holds \d+ of 3,006 characters", page.inner_text("#suspects"))


def test_rows_that_no_label_reaches_and_suspects_are_shown_for_a_given_graph(made, report, page):
    labels = pd.DataFrame({"id": LABELLED, "label": made.given["label"]})
    made.jobs.label(knn_weights(X), labels, method="spread")  # which leaves the dogs unknown
    report(made.jobs.output)
    assert "no path to a label" in page.inner_text("body")
    assert str(WRONG) in listed(page, "suspects")


def test_a_prediction_has_a_report(made, report, page):
    made.jobs.predict(made.label, X[:50] + 0.01)
    report(made.jobs.output)
    assert "50 rows" in page.inner_text("body")
    assert NAMES[2] in page.inner_text("#classes")


def test_a_second_clustering_shows_what_changed(made, report, page):
    made.jobs.cluster(made.rows, 3, previous=made.cluster, **made.named)
    report(made.jobs.output)
    assert "640 rows" in page.inner_text("body")
    assert "changed" in page.inner_text("#news")
