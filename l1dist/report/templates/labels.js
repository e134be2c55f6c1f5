// The name and the colour of each class or cluster.
const KIND = data.names ? "class" : "cluster";
// This code is an unknown row or, with several labels a row, a row that has none of them.
const NO_CLASS = -1;
// With several labels a row, this code is an unknown row.
const UNANSWERED = -2;

// The level of --clusters auto that the map, the legend and the table of clusters show.
// It is null for the result's own labels.
let level = null;

// Return the classes in an answer, which is a code, or several that are padded with -1.
const codes = answer => [answer].flat().filter(code => code >= 0);

// Return the entries of the legend that an answer belongs to. There is at least one.
function groupsIn(answer) {
  const found = codes(answer);
  if (found.length) return found;
  return [answer].flat().includes(UNANSWERED) ? [UNANSWERED] : [NO_CLASS];
}

function nameOf(code, atLevel = level) {
  if (code === NO_CLASS && data.several) return "no label";
  if (code < 0) return "unknown";
  if (data.names) return data.names[code];
  return typedName(code, atLevel) || `cluster ${code}`;
}

const PALETTE = ["#4a7fe0", "#f08c1e", "#2fa866", "#e5534b", "#a56eeb", "#1fb5c4", "#e667ad", "#c2ab14", "#a5714f"];
const GREY = "#8b93a1";
const GOLDEN_RATIO = 0.618034;
const hex = channels => "#" + channels.map(value => Math.round(value).toString(16).padStart(2, 0)).join("");

function colourOf(code) {
  if (code < 0) return GREY;
  if (code < PALETTE.length) return PALETTE[code];
  // Steps of the golden ratio round the hues keep any run of codes apart.
  const middle = [120, 165, 140][code % 3];
  return hex([0, 1, 2].map(third => middle + 88 * Math.cos(2 * Math.PI * (code * GOLDEN_RATIO - third / 3))));
}

// Return a name that may wrap after each underscore.
const breakable = name => h("bdi", {}, name.split(/(?<=_)/).map(part => [part, h("wbr")]));

// Return an element with the colour and the name of each class in an answer.
function label(answer, atLevel = level) {
  return groupsIn(answer).map(code => writeLabel(h("span", {className: "label", code, level: atLevel})));
}

// Fill a label's element, unless it is up to date. A cluster that has a name also shows its number.
function writeLabel(element) {
  const {code} = element;
  const name = nameOf(code, element.level);
  if (element.shownName === name) return element;
  element.shownName = name;
  element.replaceChildren(h("i", {style: `background:${colourOf(code)}`}), breakable(name));
  if (code >= 0 && typedName(code, element.level)) element.append(h("small", {}, `#${code}`));
  return element;
}

function renameLabels() {
  for (const element of document.querySelectorAll(".label")) writeLabel(element);
}
