// The table of classes or clusters, and the switch between the levels of --clusters auto.

const trueSize = ({estimate, low, high}) => `${number(estimate)} (${number(low)} to ${number(high)})`;
const typicalRows = ({typical}) => h("ul", {}, codes(typical ?? []).map(position => h("li", {}, mention(rows[position]))));

function nameCell({code, confused}) {
  const isConfused = data.job === "label" && confused >= 0;
  return [
    classLink(code),
    naming && nameField(code),
    isConfused && h("div", {className: "confused"}, muted("Confused with "), label(confused)),
  ];
}

// Return the columns that have a value for some class. Each has a `heading`, and draws a `cell`.
function classTableColumns(classes) {
  const has = name => classes.some(each => typeof each[name] === "number");
  const share = (heading, name) => ({heading, isShown: has(name), cell: each => percent(each[name])});
  const columns = [
    {heading: data.names ? "Class" : "Cluster", isShown: true, cell: nameCell},
    {heading: "#Rows", isShown: true, cell: ({size}) => number(size)},
    {heading: "#Estimated rows", isShown: has("estimate"), cell: trueSize},
    share("#Precision", "precision"),
    share("#Recall", "recall"),
    // A tag's agreement is its recall among the held-out labels.
    {...share(data.several ? "#Held-out recall" : "#Agreement", "agreement"),
      isShown: has("agreement") && (has("estimate") || !has("recall"))},
    share("#Confidence", "confidence"),
    {heading: "Keywords", isShown: classes.some(({keywords}) => keywords?.length), cell: ({keywords}) => keywords?.join(", ")},
    {heading: "Typical rows", isShown: true, cell: typicalRows},
  ];
  return columns.filter(({isShown}) => isShown);
}

function drawClassTable() {
  const classes = shownClasses();
  const columns = classTableColumns(classes);
  const headings = columns.map(({heading}) => heading);
  const cells = each => columns.map(({cell}) => cell(each));
  const options = {first: 8, total: classColumns().total, rest: classesExport()};
  $("profiles").replaceChildren(table(headings, classes, cells, options));
}

// Make the map, the legend, the search and the table speak of a level, or of the result's own (null).
function showLevel(wanted) {
  if (wanted === level) return;
  level = wanted;
  useLevel(level);
  picked = null;
  forgetPlaces();
  pressLevelButtons();
  drawLegend();
  drawClassTable();
  document.querySelectorAll(".at-level").forEach(writeLevelFact);
  map?.caption();
  search();
}

function levelOfButton(button) {
  const number = Number(button.dataset.level);
  return data.levels[number].own ? null : number;
}

function pressLevelButtons() {
  for (const button of document.querySelectorAll("[data-level]")) button.ariaPressed = levelOfButton(button) === level;
}

function startLevels() {
  for (const button of document.querySelectorAll("[data-level]")) button.onclick = () => showLevel(levelOfButton(button));
  pressLevelButtons();
}
