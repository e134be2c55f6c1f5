// The map. Bokeh draws, pans and zooms; the words on it are the page's own elements.
async function startMap() {
  await Bokeh.embed.embed_item(data.plot, "plot");
  const [source, dots, xs, ys] = ["source", "dots", "x", "y"].map(name => Bokeh.documents[0].get_model_by_name(name));
  const view = $("view"), drawn = rows.filter(row => row.x !== null);
  // Rows often come sorted by class, and the last class would then cover the others.
  drawn.forEach((row, at) => row.depth = at * 0.618034 % 1);
  drawn.sort((a, b) => a.depth - b.depth);
  const sorted = (some, axis) => Float32Array.from(some, row => row[axis]).sort();
  const [[left, right], [bottom, top]] = ["x", "y"].map(axis => sorted(drawn, axis)).map(all => [all[0], all.at(-1)]);
  let lit = null, marked = null, width = view.clientWidth, height = view.clientHeight;

  // A caption stands on the row that is nearest to the middle of its class.
  const members = new Map(classes.slice(0, 300).map(({code}) => [code, []]));
  for (const row of drawn) for (const code of codes(row.label)) members.get(code)?.push(row);
  const captions = classes.filter(({code}) => members.get(code)?.length).sort((a, b) => b.size - a.size).map(({code, keywords}) => {
    const own = members.get(code), [x, y] = ["x", "y"].map(axis => sorted(own, axis)[own.length >> 1]);
    const text = !data.names && keywords?.length ? keywords.slice(0, 2).join(", ") : nameOf(code);
    return {code, row: nearest(own, x, y, Infinity), element: h("bdi", {}, text)};
  });
  $("captions").append(...captions.map(({element}) => element));
  for (const caption of captions) caption.width = caption.element.offsetWidth;

  function nearest(some, x, y, within) {
    let best = null;
    for (const row of some) {
      const apart = Math.hypot(row.x - x, row.y - y);
      if (apart < within) [best, within] = [row, apart];
    }
    return best;
  }

  const unit = () => (xs.end - xs.start) / width;  // of the map, in one pixel
  const whole = () => 1.08 * Math.max((right - left) / width, (top - bottom) / height, 0.01);
  const onScreen = row => [(row.x - xs.start) / unit(), (ys.end - row.y) / unit()];
  const under = (x, y, reach) => nearest(lit ?? drawn, xs.start + x * unit(), ys.end - y * unit(), reach * unit());
  const put = (element, [x, y]) => element.style.transform = `translate(${x}px, ${y}px)`;

  function look(scale, x = (xs.start + xs.end) / 2, y = (ys.start + ys.end) / 2) {
    xs.setv({start: x - scale * width / 2, end: x + scale * width / 2});
    ys.setv({start: y - scale * height / 2, end: y + scale * height / 2});
  }

  function overlay() {
    dots.size = {value: Math.min(9, Math.max(2, 0.6 * Math.sqrt(width * height / drawn.length * whole() / unit())))};
    const taken = [];
    for (const {code, row, element, width: wide} of captions) {
      const [x, y] = onScreen(row), inside = x > wide / 2 && x < width - wide / 2 && y > 10 && y < height - 10;
      element.hidden = !inside || (picked !== null && code !== picked)
        || taken.some(([u, v, other]) => Math.abs(u - x) < (wide + other) / 2 + 16 && Math.abs(v - y) < 34);
      if (!element.hidden) taken.push([x, y, wide]);
      put(element, [x, y]);
    }
    $("ring").hidden = !marked;
    if (marked) put($("ring"), onScreen(marked));
  }

  // From blue to red, which is what needs a look: low confidence, or high novelty.
  const RAMP = [[58, 118, 216], [118, 186, 196], [240, 186, 70], [222, 52, 48]];
  function shade(share) {
    const at = Math.min(2, Math.floor(3 * share)), part = 3 * share - at;
    return hex(RAMP[at].map((low, channel) => low + part * (RAMP[at + 1][channel] - low)));
  }

  function paint(found) {
    lit = found?.filter(row => row.x !== null);
    const by = $("colour").value, bright = new Set(lit), dim = lit ? drawn.filter(row => !bright.has(row)) : [];
    const ramp = value => shade(by === "novelty" ? value : 1 - value), all = dim.concat(lit ?? drawn);
    const colour = row => by === "label" ? colourOf(picked ?? codes(row.label)[0] ?? -1) : ramp(row[by]);
    source.data = {x: all.map(row => row.x), y: all.map(row => row.y),
      colour: all.map((row, at) => at < dim.length ? "#8b93a124" : colour(row) + "d9")};
    $("scale").hidden = by === "label";
    $("scale").firstElementChild.style.background = `linear-gradient(90deg, ${[0, 1 / 3, 2 / 3, 1].map(ramp)})`;
    overlay();
  }

  function mark(row, travel) {
    marked = row?.x === null ? null : row;
    const [x, y] = marked ? onScreen(marked) : [];
    if (travel && (x < 0 || x > width || y < 0 || y > height)) look(unit(), row.x, row.y);
    overlay();
  }

  const step = (x, y) => look(unit(), (xs.start + xs.end) / 2 + 60 * x * unit(), (ys.start + ys.end) / 2 + 60 * y * unit());
  const choose = row => row && open(row);
  const keys = {
    "+": () => look(unit() / 1.5), "=": () => keys["+"](), "-": () => look(unit() * 1.5),
    "0": () => look(whole(), (left + right) / 2, (bottom + top) / 2),
    ArrowLeft: () => step(-1, 0), ArrowRight: () => step(1, 0), ArrowUp: () => step(0, 1), ArrowDown: () => step(0, -1),
    Enter: () => choose(under(width / 2, height / 2, Infinity)),
  };
  view.onkeydown = event => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  for (const button of $("tools").querySelectorAll("button")) button.onclick = keys[button.dataset.key];
  $("colour").onchange = () => paint(lit);

  let pressed = [];
  const pointer = event => [event.clientX - view.getBoundingClientRect().x, event.clientY - view.getBoundingClientRect().y];
  view.addEventListener("pointerdown", event => pressed = pointer(event), true);
  view.addEventListener("pointerup", event => {
    const [x, y] = pointer(event);
    if (Math.hypot(x - pressed[0], y - pressed[1]) < 6) choose(under(x, y, 20));
  }, true);
  view.addEventListener("pointermove", event => {
    const [x, y] = pointer(event), row = !event.buttons && under(x, y, 12), tip = $("tip");
    tip.hidden = !row;
    if (!row) return;
    tip.replaceChildren(h("div", {}, h("bdi", {}, excerpt(row, 240))), ...label(row.label), muted(` ${percent(row.confidence)}`));
    put(tip, [Math.max(0, Math.min(x + 12, width - tip.offsetWidth)), y > height / 2 ? y - 12 - tip.offsetHeight : y + 16]);
  }, true);
  view.onpointerleave = () => $("tip").hidden = true;

  for (const range of [xs, ys]) range.change.connect(() => requestAnimationFrame(overlay));
  keys[0]();
  new ResizeObserver(() => {
    const zoom = unit() / whole();
    [width, height] = [view.clientWidth, view.clientHeight];
    look(zoom * whole());
  }).observe(view);
  return {paint, mark};
}
