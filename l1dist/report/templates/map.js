// The map. Bokeh draws the dots, and pans and zooms with the pointer.

// From blue to red, which is what needs a look: low confidence, or high novelty.
const RAMP = [[58, 118, 216], [118, 186, 196], [240, 186, 70], [222, 52, 48]];
const DIMMED = "#8b93a124";
const DOT_OPACITY = "d9";

// Return the colour for a value from 0 to 1 of the column "confidence" or "novelty".
function rampColour(column, value) {
  const position = 3 * (column === "novelty" ? value : 1 - value);
  const step = Math.min(2, Math.floor(position));
  return hex(RAMP[step].map((low, channel) => low + (position - step) * (RAMP[step + 1][channel] - low)));
}

class RowMap {
  static async start() {
    await Bokeh.embed.embed_item(data.plot, "plot");
    return new RowMap(name => Bokeh.documents[0].get_model_by_name(name));
  }

  constructor(model) {
    this.source = model("source");
    this.dots = model("dots");
    // Rows often come sorted by class, and the last class would then cover the others.
    const depth = row => row.position * GOLDEN_RATIO % 1;
    this.drawn = rows.filter(row => row.x !== null).sort((a, b) => depth(a) - depth(b));
    this.lit = null;
    this.litClasses = new Set();
    this.marked = null;
    this.camera = new Camera($("view"), model("x"), model("y"), this.drawn);
    this.caption();
    for (const range of [model("x"), model("y")]) {
      range.change.connect(() => {
        $("tip").hidden = true;
        requestAnimationFrame(() => this.overlay());
      });
    }
    $("colour").onchange = () => this.paint(this.lit);
    this.listenToKeys();
    this.listenToPointer();
  }

  // Make the captions of the level in use.
  caption() {
    this.captions = new Captions(this.drawn);
  }

  rename() {
    this.captions.write();
    this.overlay();
  }

  // Colour the rows `found` and dim the others, or colour all if that is null.
  paint(found) {
    this.lit = found?.filter(row => row.x !== null) ?? null;
    const bright = this.lit ?? this.drawn;
    this.litClasses = new Set(picked === null ? bright.flatMap(groupsOf) : [picked]);
    const isBright = new Set(bright);
    const dim = this.drawn.filter(row => !isBright.has(row));
    const by = $("colour").value;
    const colour = row => by === "label" ? colourOf(picked ?? groupsOf(row)[0]) : rampColour(by, row[by]);
    const all = dim.concat(bright);
    this.source.data = {
      x: all.map(row => row.x),
      y: all.map(row => row.y),
      colour: dim.map(() => DIMMED).concat(bright.map(row => colour(row) + DOT_OPACITY)),
    };
    const stops = [0, 1 / 3, 2 / 3, 1].map(value => rampColour(by, value));
    $("scale").hidden = by === "label";
    $("scale").firstElementChild.style.background = `linear-gradient(90deg, ${stops})`;
    this.overlay();
  }

  // Put the ring on a row, or take it away if that is null.
  mark(row) {
    this.marked = row?.x === null ? null : row;
    this.overlay();
  }

  bring(someRows) {
    this.camera.bring(someRows.filter(row => row.x !== null));
  }

  // Fit the dots' size, the captions and the ring to what is in view.
  overlay() {
    const {camera} = this;
    const pixelsPerRow = camera.width * camera.height / this.drawn.length * camera.magnification();
    this.dots.size = {value: Math.min(9, Math.max(2, 0.6 * Math.sqrt(pixelsPerRow)))};
    this.captions.place(camera, this.litClasses);
    $("ring").hidden = !this.marked;
    if (this.marked) moveToPixel($("ring"), camera.pixelOf(this.marked));
  }

  // Return the coloured row that is nearest to a pixel, if one is within `reach` pixels.
  rowAt(pixel, reach) {
    return nearestRow(this.lit ?? this.drawn, this.camera.pointAt(pixel), reach * this.camera.sight().scale);
  }

  openAt(pixel, reach) {
    const row = this.rowAt(pixel, reach);
    if (row) openRow(row);
  }

  listenToKeys() {
    const {camera} = this;
    const actions = {
      "+": () => camera.zoom(1.5),
      "=": () => camera.zoom(1.5),
      "-": () => camera.zoom(1 / 1.5),
      "0": () => camera.reset(),
      ArrowLeft: () => camera.move(-60, 0),
      ArrowRight: () => camera.move(60, 0),
      ArrowUp: () => camera.move(0, 60),
      ArrowDown: () => camera.move(0, -60),
      Enter: () => this.openAt({left: camera.width / 2, top: camera.height / 2}, Infinity),
    };
    $("view").onkeydown = event => {
      if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      actions[event.key]();
    };
    for (const button of $("tools").querySelectorAll("[data-key]")) button.onclick = actions[button.dataset.key];
  }

  listenToPointer() {
    const view = $("view");
    let pressed = {};

    // Listen before Bokeh does, which keeps the events to itself.
    function listen(type, handle) {
      view.addEventListener(type, event => {
        const frame = view.getBoundingClientRect();
        handle({left: event.clientX - frame.left, top: event.clientY - frame.top}, event);
      }, true);
    }

    listen("pointerdown", pixel => pressed = pixel);
    listen("pointerup", pixel => {
      const isClick = Math.hypot(pixel.left - pressed.left, pixel.top - pressed.top) < 6;
      if (isClick) this.openAt(pixel, 20);
    });
    listen("pointermove", (pixel, event) => this.showTip(event.buttons ? null : this.rowAt(pixel, 12), pixel));
    view.onpointerleave = () => $("tip").hidden = true;
  }

  showTip(row, {left, top}) {
    const tip = $("tip");
    tip.hidden = !row;
    if (!row) return;
    tip.replaceChildren(h("div", {}, h("bdi", {}, excerpt(row, CARD_LENGTH))), ...label(groupsOf(row)));
    if (level === null) tip.append(muted(` ${percent(row.confidence)}`));
    moveToPixel(tip, {
      left: Math.max(0, Math.min(left + 12, this.camera.width - tip.offsetWidth)),
      top: top > this.camera.height / 2 ? top - 12 - tip.offsetHeight : top + 16,
    });
  }
}
