// The names on the map. They are the page's own elements, because Bokeh would interpret markup.
const MOST_CAPTIONS = 300;

const moveToPixel = (element, {left, top}) => element.style.transform = `translate(${left}px, ${top}px)`;

// Return a row in the densest part of a class, judged on a few of its rows.
function densestRow(members) {
  const step = Math.ceil(members.length / 60);
  const few = members.filter((_, position) => position % step === 0);
  function crowdRadius(row) {
    const distances = Float32Array.from(few, other => Math.hypot(other.x - row.x, other.y - row.y));
    return distances.sort()[Math.floor(few.length / 3)];
  }
  const radii = few.map(crowdRadius);
  return few[radii.indexOf(Math.min(...radii))];
}

class Captions {
  // Make a caption for each large class of the level in use.
  constructor(drawnRows) {
    const classes = largestFirst(shownClasses()).slice(0, MOST_CAPTIONS);
    const members = new Map(classes.map(({code}) => [code, []]));
    for (const row of drawnRows) {
      for (const code of groupsOf(row)) members.get(code)?.push(row);
    }
    this.all = [];
    for (const {code, keywords} of classes) {
      const own = members.get(code);
      if (!own.length) continue;
      this.all.push({code, keywords, row: densestRow(own), element: h("bdi")});
    }
    $("captions").replaceChildren(...this.all.map(({element}) => element));
    this.write();
  }

  // Give each caption its text. A cluster without a name shows its first keywords.
  write() {
    for (const {code, keywords, element} of this.all) {
      const isUnnamed = !data.names && !typedName(code, level);
      element.textContent = isUnnamed && keywords?.length ? keywords.slice(0, 2).join(", ") : nameOf(code);
      element.hidden = false;
    }
    for (const caption of this.all) caption.width = caption.element.offsetWidth;
  }

  // Show the captions of the set `wanted` of codes, if they are in view and clear of larger classes'.
  place(camera, wanted) {
    const taken = [];
    for (const {code, row, element, width} of this.all) {
      const {left, top} = camera.pixelOf(row);
      const isInView = left > 0 && left < camera.width && top > 20 && top < camera.height;
      const shifted = Math.min(Math.max(left, width / 2), camera.width - width / 2);
      const collides = other => Math.abs(other.left - shifted) < (width + other.width) / 2 + 16 && Math.abs(other.top - top) < 34;
      element.hidden = !isInView || !wanted.has(code) || taken.some(collides);
      if (element.hidden) continue;
      taken.push({left: shifted, top, width});
      moveToPixel(element, {left: shifted, top});
    }
  }
}
