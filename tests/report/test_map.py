"""The report's map, in a real browser."""

import numpy as np
from playwright.sync_api import expect

import l1dist
from tests.report.samples import FREE, MARKUP, TEXT
from tests.report.steps import model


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


# The largest opacity among the outermost pixels of the canvas, which Bokeh never wipes.
EDGE_OPACITY = """async () => {
  await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
  const {canvas} = Object.values(Bokeh.index)[0].canvas_view.primary;
  const {width, height} = canvas;
  const strips = [
    [0, 0, width, 1], [0, 0, 1, height], [0, height - 1, width, 1], [width - 1, 0, 1, height],
  ];
  const pixels = strips.flatMap(strip => [...canvas.getContext("2d").getImageData(...strip).data]);
  return Math.max(...pixels.filter((_, at) => at % 4 === 3));
}"""


def test_a_zoom_leaves_no_marks_on_the_maps_edge(topics, report, page):
    report(topics.label)
    for key in ["+", "+", "ArrowLeft", "+", "ArrowUp", "+", "0"]:
        page.press("#view", key)
        opacity = page.evaluate(EDGE_OPACITY)
    assert opacity == 0


def test_a_class_that_is_picked_while_zoomed_in_comes_into_view(topics, report, page):
    report(topics.label)
    drawn = l1dist.load(topics.label).table("map")
    whole = model(page, "x", "end") - model(page, "x", "start")
    for _ in range(6):
        page.press("#view", "+")
    middles = drawn.groupby("label")["x"].median()
    for name in (middles.idxmin(), middles.idxmax()):
        page.locator("#legend button", has_text=name).click()
        left, right, bottom, top = [
            model(page, axis, end) for axis in "xy" for end in ("start", "end")
        ]
        own = drawn[drawn["label"] == name]
        assert (own["x"].between(left, right) & own["y"].between(bottom, top)).mean() > 0.9
        assert right - left < whole / 2
        expect(page.locator("#captions bdi:visible")).to_have_text(name)
