// The panel beside the map, which lists the rows that are searched for or picked, or shows one row.
const IS_SAMPLE = rows.length < data.total;
const SIMILAR_CLASSES = 6;

let map = null;  // until it has been drawn, and for good if the result has none
let picked = null;  // the code of the class that the legend picks out
let litRows = null;  // the rows that the map picks out, or null for all
let markedRow = null;  // the row that has a ring on the map

// Return a sentence that says what a search looks through.
function searchScope() {
  const what = data.rows.text ? `ids, texts and ${KIND} names` : `ids and ${KIND} names`;
  let where = `all ${counted(rows.length, "row")}`;
  if (IS_SAMPLE) where = `the ${number(rows.length)} rows that this page holds, out of ${number(data.total)}`;
  if (picked !== null) where = `the rows of one ${KIND}, among ${where}`;
  const cut = rows.filter(row => row.length).length;
  const ends = cut ? ` The page lacks the end of ${counted(cut, "long text")}.` : "";
  return `Searched the ${what} of ${where}.${ends}`;
}

function describeMatches({found, exact, named, ofNamed}) {
  const words = [counted(found.length, "row")];
  if (picked !== null) words.push(" of ", label(picked));
  else if (ofNamed && ofNamed === found.length) words.push(" of ", label(named));
  if (IS_SAMPLE) words.push(" in this page's sample");
  if (picked === null && ofNamed && ofNamed < found.length) {
    words.push(`: ${number(ofNamed)} of `, label(named), `, and ${number(found.length - ofNamed)} more`);
  } else if (found.length > 1 && !exact) {
    words.push(", least sure first");
  }
  return words;
}

// Return what follows the status of a search: its scope, and classes with such a name.
function searchNotes({similar}) {
  const offered = similar.slice(0, SIMILAR_CLASSES).map(code => classLink(code));
  const others = similar.length - offered.length;
  return [
    h("p", {className: "scope"}, searchScope()),
    offered.length && h("p", {className: "similar"}, "Such names: ", offered, others && `and ${number(others)} more`),
  ];
}

// Return the commands that reach the rows which a sample lacks.
function beyondSample(query, {found, exact}) {
  if (!IS_SAMPLE || exact) return null;
  const mayBeId = !found.length && data.job !== "predict";
  return [
    muted("To search all rows:"), exporting("labels.csv"),
    mayBeId && [muted("Or, if this is an id:"), explaining(query)],
  ];
}

// Show `content` in the panel, in front of any that Back can return to.
function showPanel(status, content) {
  for (const panel of [...$("found").children]) {
    if (trail.some(place => place.panel === panel)) panel.hidden = true;
    else panel.remove();
  }
  $("matches").replaceChildren(h("span", {}, status));
  $("found").prepend(h("div", {}, content));
  $("found").scrollTop = 0;
}

// Make the legend and the map show what is picked, lit and marked.
function showSelection() {
  pressLegend(picked);
  map?.paint(litRows);
  map?.mark(markedRow);
}

function showSuggestions() {
  const urgent = ["suspects", "next", "unsure", "unlike"].map(name => lists[name]).find(list => list?.length);
  const shown = (urgent ?? rows).slice(0, data.job === "label" ? 1 : 6);
  const status = `Or pick a ${KIND}${data.plot ? " or a point" : ""}. Worth a look:`;
  showPanel(status, shown.map(row => card(row, shown.length === 1)));
  litRows = null;
  markedRow = shown.length === 1 ? shown[0] : null;
  showSelection();
}

// List the rows that the search box and the picked class ask for, and bring them into view.
function search() {
  const query = $("search").value.trim();
  if (!query && picked === null) return showSuggestions();
  const matches = findRows($("search").value, picked);
  const {found} = matches;
  const single = matches.exact ?? (found.length === 1 ? found[0] : null);
  const cards = paged(found, row => card(row, row === single), {first: 10});
  showPanel(describeMatches(matches), query ? [searchNotes(matches), cards, beyondSample(query, matches)] : cards);
  litRows = found;
  markedRow = single;
  showSelection();
  map?.bring(single ? [single] : found);
}

// Pick a class out, or let go of it if it was picked.
function pick(code) {
  picked = code === picked ? null : code;
  forgetPlaces();
  search();
}

function showRow(row) {
  showPanel("", card(row, true));
  markedRow = row;
  map?.mark(row);
}

// Open a row that was chosen on the map. However many are chosen in turn, Back skips them all.
function openRow(row) {
  if (trail.at(-1)?.origin !== $("view")) rememberPlace($("view"));
  showRow(row);
}

// Go from the button `origin`, anywhere in the page, to a row.
function visitRow(row, origin) {
  rememberPlace(origin);
  showRow(row);
  map?.bring([row]);
  goToPanel();
}

// Go from the button `origin` to the rows of a class.
function visitClass(code, origin) {
  rememberPlace(origin);
  picked = code;
  $("search").value = "";
  search();
  goToPanel();
}

const classLink = code => linkButton(event => visitClass(code, event.currentTarget), label(code));

function goToPanel() {
  // On a phone the legend, the map and the panel are too tall for the screen together.
  const fits = $("map").offsetHeight <= innerHeight;
  const start = fits ? $("map") : $("chart") ?? $("finder");
  start.scrollIntoView();
  $("back").focus({preventScroll: true});
}

function startSearch() {
  let timer;
  $("search").oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      forgetPlaces();
      search();
    }, 120);
  };
  search();
}
