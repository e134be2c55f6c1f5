// Filling in the page's sections.
let map = null;
if (data.next) startForm();
for (const place of document.querySelectorAll("[data-export]")) place.append(exporting(place.dataset.export));

for (const place of document.querySelectorAll("[data-list]")) {
  const name = place.dataset.list, ranked = name === "unlike" || name === "unsure";
  const rest = ranked ? "labels.csv" : `${name}.csv --table ${name}${data.job === "label" ? " --for-review" : ""}`;
  place.append(paged(lists[name], card, {total: data.lists[name].total, rest}));
}

const everyClass = {total: data.classes.total, rest: "classes.csv --table classes"};
const measured = classes.some(({agreement}) => agreement !== null), worded = classes.some(({keywords}) => keywords?.length);
// An audit gives each class's true size, precision and recall. Held-out tags give the last two.
const [sized, scored] = ["estimate", "recall"].map(column => column in data.classes);
$("classes").append(table(
  [data.names ? "Class" : "Cluster", "#Rows", sized && "#Estimated rows", scored && "#Precision", scored && "#Recall",
    measured && "#Agreement", "#Confidence", measured && "Confused with", worded && "Keywords", "Typical rows"],
  classes, ({code, size, estimate, low, high, precision, recall, agreement, confidence, confused, keywords, typical}) => [
    [h("button", {className: "link", onclick() { picked = null; $("search").value = ""; pick(code); $("map").scrollIntoView(); }}, label(code)),
      naming && nameField(code)],
    number(size), sized && `${number(estimate)} (${number(low)} to ${number(high)})`,
    scored && percent(precision), scored && percent(recall), percent(agreement), percent(confidence), confused >= 0 && label(confused),
    keywords?.join(", "), h("ul", {}, codes(typical ?? []).map(at => h("li", {}, mention(rows[at])))),
  ], {...everyClass, first: 8}));

const legend = classes.toSorted((a, b) => b.size - a.size);
if (rows.some(row => inClass(row, -1))) legend.unshift({code: -1, size: data.unknown});
$("legend").append(paged(legend, ({code, size, keywords}) =>
  h("button", {value: code, ariaPressed: false, onclick: () => pick(code)},
    label(code), !data.names && keywords && h("bdi", {}, keywords.join(", ")), muted(number(size))),
  {...everyClass, total: everyClass.total + legend.length - classes.length, first: 200}));
// The legend is one stop for the Tab key, and arrows move inside it.
const rove = current => $("legend").querySelectorAll("[value]").forEach(button => button.tabIndex = button === current ? 0 : -1);
rove($("legend").querySelector("[value]"));
$("legend").onkeydown = event => {
  const other = event.target[{ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling"}[event.key]];
  if (!other?.value) return;
  event.preventDefault();
  rove(other);
  other.focus();
};

if (data.before) {
  const resized = Array.from({length: Math.max(data.before.length, data.sizes.length)},
    (_, code) => ({code, before: data.before[code] ?? 0, now: data.sizes[code] ?? 0})).filter(({before, now}) => before !== now);
  resized.sort((a, b) => Math.abs(b.now - b.before) - Math.abs(a.now - a.before));
  $("sizes").append(!resized.length ? muted("All are as before.") : table([data.names ? "Class" : "Cluster", "#Before", "#Now", "#Change"], resized,
    ({code, before, now}) => [label(code), number(before), number(now), (now > before ? "+" : "−") + number(Math.abs(now - before))]));
  $("moves")?.append(table(["From", "To", "#Rows"], data.moves, ([from, to, count]) => [label(from), label(to), number(count)]));
}

$("sources")?.append(table(["Source", "#Labels", "#Reliability"], records(data.sources, "source"),
  ({source, labels, reliability}) => [h("bdi", {}, source), number(labels), percent(reliability)], {first: 10}));

let typing;
$("search").oninput = () => { clearTimeout(typing); typing = setTimeout(search, 120); };
if (data.plot) map = await startMap().catch(reportError);
search();
document.body.dataset.ready = "";
