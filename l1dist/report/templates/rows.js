// The rows that the page holds, a row's card, and the search.
const rows = records(data.rows, "id"), byId = new Map(rows.map(row => [row.id, row]));
const classes = records(data.classes, "code");
const lists = {};
for (const [name, columns] of Object.entries(data.lists)) {
  lists[name] = records(columns, "rows").map(({rows: at, label, confidence, ...facts}) =>
    Object.assign(rows[at], facts, name === "suspects" && {suggested: label, suggestedConfidence: confidence}));
}

const explaining = id => command(`l1dist explain ${quoted(data.path)} ${id[0] === "-" ? "-- " : ""}${quoted(id)}`);

function excerpt(row, length) {
  return !row.text ? `id ${row.id}` : shorter(row.text, length) + (row.text.length > length || row.length ? "…" : "");
}

const mention = row => h("button", {className: "link", onclick: () => open(row, true)}, h("bdi", {}, excerpt(row, 120)));

function wording(row) {
  const text = h("bdi", {}, excerpt(row, 240)), whole = h("div", {className: "text", tabIndex: -1}, text);
  const held = [...row.text].length;
  if (row.text.length > 240 || row.length) whole.append(" ", h("button", {className: "link", onclick() {
    text.textContent = row.text;
    whole.replaceChildren(text, ...row.length ? [muted(` … The page holds ${number(held)} of ${number(row.length)} characters. For all:`),
      data.job === "predict" ? exporting("labels.parquet") : explaining(row.id)] : []);
    whole.focus();
  }}, `Show more (${number(row.length || held)} characters)`));
  return whole;
}

// Each distinct answer that a row has, with the parts that it plays. Pressing one enters it.
function answers(row, editable) {
  const sure = confidence => typeof confidence === "number" ? ` ${percent(confidence)}` : "";
  const second = !(row.runner_up >= 0) ? undefined : data.several ? [...codes(row.label), row.runner_up] : row.runner_up;
  const found = new Map();
  for (const [answer, role] of [
    [row.label, "label" + sure(row.confidence)], [row.given, "given"], [row.suggested, "suggested" + sure(row.suggestedConfidence)],
    [second, data.several ? "with runner-up" : "runner-up"], [row.before, "before"],
  ]) {
    if (answer === undefined) continue;
    const key = codes(answer).sort().join();
    found.set(key, [...found.get(key) ?? [answer], role]);
  }
  return [...found.values()].map(([answer, ...roles]) => {
    const content = [label(answer), muted(roles.join(", "))];
    return editable && cellOf(answer) ? choice(row.id, cellOf(answer), content) : h("span", {className: "fact"}, content);
  });
}

function card(row, opened) {
  const editable = data.job === "label";
  const why = h("div", {className: "why", hidden: true});
  const toggle = h("button", {className: "link", ariaExpanded: false, onclick() {
    why.hidden = !why.hidden;
    toggle.ariaExpanded = !why.hidden;
    why.replaceChildren(...reasons(row).filter(Boolean));
  }}, "Why?");
  const notes = [row.id, row.group !== undefined && `group ${row.group} of ${counted(row.size, "row")}`,
    row.novelty !== undefined && `novelty ${row.novelty.toFixed(2)}`];
  if (opened === true && editable) toggle.click();
  return h("article", {},
    h("div", {}, row.text && wording(row), h("div", {className: "notes"},
      notes.map(note => note && h("bdi", {}, note)), editable && toggle,
      data.plot && row.x !== null && h("button", {className: "link", onclick: () => open(row, true)}, "On the map"))),
    h("div", {className: "facts"}, answers(row, editable)),
    editable && field(row.id, `Correct label of ${row.id}`, data.several ? "Correct labels: a|b, or []" : "Correct label"),
    why);
}

function reasons(row) {
  if (!row.near) return [muted("This result does not store its labelled rows. Run its job again to see them.")];
  const near = codes(row.near).map(at => rows[at]), {total} = data.lists.given, held = lists.given.length;
  if (row.x === null) return [muted("This row is all zeros, or another stand-in for a failed item.")];
  if (!near.length) return [muted("No other labelled row reaches this one.")];
  return [
    muted(`The nearest labelled rows${held < total ? `, among ${number(held)} of the ${number(total)}` : ""}:`),
    h("ul", {}, near.map(other => h("li", {}, mention(other), h("div", {}, label(other.given))))),
  ];
}

// What the map picks out: a class, and words.
let picked = null;
const folded = text => text.normalize("NFKC").toLowerCase();
const inClass = (row, code) => code < 0 ? !codes(row.label).length : codes(row.label).includes(code);

function search() {
  const query = $("search").value.trim(), words = folded(query).split(/\s+/);
  const exact = byId.get($("search").value) ?? byId.get(query), asked = query || picked !== null;
  const found = !asked ? [] : rows.filter(row => row !== exact && (picked === null || inClass(row, picked))
    && words.every(word => (row.folded ??= folded(`${row.id} ${row.text ?? ""}`)).includes(word)));
  found.sort((a, b) => a.confidence - b.confidence);
  if (exact) found.unshift(exact);
  const sampled = rows.length < data.total;
  $("matches").replaceChildren(h("span", {}, !asked
    ? `Or pick a ${data.names ? "class" : "cluster"}${data.plot ? " or a point" : ""}. Worth a look:`
    : [counted(found.length, "row"), picked !== null && [" of ", ...label(picked)], sampled && " in this page's sample",
      found.length > 1 && !exact && ", least sure first"]));
  const start = ["suspects", "next", "unsure", "unlike"].map(name => lists[name]).find(list => list?.length) ?? rows;
  const shown = asked ? found : start.slice(0, data.job === "label" ? 1 : 6), lacking = sampled && query && !exact;
  $("found").replaceChildren(h("div", {},
    paged(shown, row => card(row, row === exact || shown.length === 1), {first: 10}),
    lacking && [muted("To search all rows:"), exporting("labels.csv")],
    lacking && !found.length && data.next && [muted("Or, if this is an id:"), explaining(query)]));
  $("found").scrollTop = 0;
  for (const button of $("legend").querySelectorAll("[value]")) button.ariaPressed = +button.value === picked;
  map?.paint(asked ? found : null);
  map?.mark(exact ?? (shown.length === 1 ? shown[0] : null), asked);
}

function open(row, travel) {
  $("matches").textContent = "";
  const back = h("button", {className: "link", onclick() { search(); $("search").focus({preventScroll: true}); }}, "← Back");
  $("found").replaceChildren(back, card(row, true));
  $("found").scrollTop = 0;
  map?.mark(row, travel);
  if (travel) {
    $("map").scrollIntoView();
    back.focus({preventScroll: true});
  }
}

function pick(code) {
  picked = code === picked ? null : code;
  search();
}
