// Which part of the map is in view. A sight is the `x` and `y` of the view's middle, and its `scale`:
// the length on the map of one pixel.

// Return the value that a share of some rows lie below, along the axis "x" or "y".
function quantile(someRows, axis, share) {
  const values = Float32Array.from(someRows, row => row[axis]).sort();
  return values[Math.round(share * (values.length - 1))];
}

// Return the box around some rows, without the share `outer` of them on each side.
function boxAround(someRows, outer) {
  return {
    left: quantile(someRows, "x", outer),
    right: quantile(someRows, "x", 1 - outer),
    bottom: quantile(someRows, "y", outer),
    top: quantile(someRows, "y", 1 - outer),
  };
}

// Return the row that is nearest to a point of the map, or null if none is `within` that length.
function nearestRow(someRows, {x, y}, within = Infinity) {
  let nearest = null;
  let least = within;
  for (const row of someRows) {
    const distance = Math.hypot(row.x - x, row.y - y);
    if (distance < least) {
      nearest = row;
      least = distance;
    }
  }
  return nearest;
}

class Camera {
  // `xs` and `ys` are Bokeh's ranges, which it also moves by itself when the map is dragged.
  constructor(element, xs, ys, drawnRows) {
    this.xs = xs;
    this.ys = ys;
    this.box = boxAround(drawnRows, 0);
    this.width = element.clientWidth;
    this.height = element.clientHeight;
    this.reset();
    new ResizeObserver(() => this.resize(element.clientWidth, element.clientHeight)).observe(element);
  }

  sight() {
    const {xs, ys} = this;
    return {x: (xs.start + xs.end) / 2, y: (ys.start + ys.end) / 2, scale: (xs.end - xs.start) / this.width};
  }

  look({x, y, scale}) {
    this.xs.setv({start: x - scale * this.width / 2, end: x + scale * this.width / 2});
    this.ys.setv({start: y - scale * this.height / 2, end: y + scale * this.height / 2});
  }

  // Return the closest sight that holds a box, with a margin.
  sightOf({left, right, bottom, top}, margin) {
    const scale = margin * Math.max((right - left) / this.width, (top - bottom) / this.height);
    return {x: (left + right) / 2, y: (bottom + top) / 2, scale};
  }

  whole() {
    const sight = this.sightOf(this.box, 1.08);
    return {...sight, scale: Math.max(sight.scale, 0.01)};
  }

  // Return how many times larger the map is shown than when it is whole.
  magnification() {
    return this.whole().scale / this.sight().scale;
  }

  reset() {
    this.look(this.whole());
  }

  zoom(factor) {
    const sight = this.sight();
    this.look({...sight, scale: sight.scale / factor});
  }

  // Move by so many pixels to the right and upwards.
  move(right, up) {
    const {x, y, scale} = this.sight();
    this.look({x: x + right * scale, y: y + up * scale, scale});
  }

  resize(width, height) {
    const sight = this.sight();
    const magnification = this.magnification();
    this.width = width;
    this.height = height;
    this.look({...sight, scale: this.whole().scale / magnification});
  }

  // Move, and zoom out if need be, until all but the stragglers among some rows are in view.
  bring(someRows) {
    if (!someRows.length) return;
    const {xs, ys} = this;
    const box = boxAround(someRows, 0.02);
    if (box.left >= xs.start && box.right <= xs.end && box.bottom >= ys.start && box.top <= ys.end) return;
    const needed = this.sightOf(box, 1.3);
    if (needed.scale >= this.whole().scale) this.reset();
    else this.look({...needed, scale: Math.max(needed.scale, this.sight().scale)});
  }

  // Return the pixel, from the view's top left corner, at which a point of the map is shown.
  pixelOf({x, y}) {
    const {scale} = this.sight();
    return {left: (x - this.xs.start) / scale, top: (this.ys.end - y) / scale};
  }

  pointAt({left, top}) {
    const {scale} = this.sight();
    return {x: this.xs.start + left * scale, y: this.ys.end - top * scale};
  }
}
