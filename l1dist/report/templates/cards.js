// A row's card: its text, its kept columns, its answers, and the reasons for them.
const CARD_LENGTH = 240;

function explaining(id) {
  const separator = id.startsWith("-") ? "-- " : "";
  return command(`l1dist explain ${quoted(data.path)} ${separator}${quoted(id)}`);
}

// Return the start of a row's text, or else its id. `row.length` is set if the page lacks the end.
function excerpt(row, length) {
  if (!row.text) return `id ${row.id}`;
  const isCut = row.text.length > length || row.length;
  return shorter(row.text, length) + (isCut ? "…" : "");
}

// Return a button that opens the row beside the map.
const rowLink = (row, content) => linkButton(event => visitRow(row, event.currentTarget), content);
const mention = row => rowLink(row, h("bdi", {}, excerpt(row, 120)));

function cardText(row) {
  const text = h("bdi", {}, excerpt(row, CARD_LENGTH));
  const whole = h("div", {className: "text", tabIndex: -1}, text);
  if (row.text.length <= CARD_LENGTH && !row.length) return whole;

  const held = [...row.text].length;
  function showAll() {
    text.textContent = row.text;
    whole.replaceChildren(text);
    if (row.length) {
      whole.append(muted(` … The page holds ${number(held)} of ${number(row.length)} characters. For all:`));
      whole.append(data.job === "predict" ? exporting("labels.parquet") : explaining(row.id));
    }
    whole.focus();
  }
  whole.append(" ", linkButton(showAll, `Show more (${number(row.length || held)} characters)`));
  return whole;
}

function keptValues(row) {
  const filled = data.kept.filter(({values}) => values[row.position] !== "");
  if (!filled.length) return null;
  return h("dl", {className: "kept"}, filled.map(({name, values}) =>
    h("div", {}, h("dt", {}, h("bdi", {}, name)), h("dd", {}, h("bdi", {}, values[row.position])))));
}

// Return each distinct answer that a row has, with the roles that it plays, such as "given".
function answersOf(row) {
  const found = new Map();
  function add(answer, role, confidence) {
    if (answer === undefined) return;
    const key = groupsIn(answer).sort().join();
    if (!found.has(key)) found.set(key, {answer, roles: []});
    found.get(key).roles.push(typeof confidence === "number" ? `${role} ${percent(confidence)}` : role);
  }

  add(row.label, "label", row.confidence);
  add(row.given, "given");
  add(row.suggested, "suggested", row.suggestedConfidence);
  if (row.runner_up >= 0 && data.several) add([...codes(row.label), row.runner_up], "with runner-up");
  if (row.runner_up >= 0 && !data.several) add(row.runner_up, "runner-up");
  add(row.before, "before");
  return [...found.values()];
}

// Return the row's answers at the result's own level. In a label job, pressing one enters it.
function cardAnswers(row) {
  return answersOf(row).map(({answer, roles}) => {
    const content = [label(answer, null), muted(roles.join(", "))];
    const canEnter = data.job === "label" && cellOf(answer) && !groupsIn(answer).includes(UNANSWERED);
    return canEnter ? choice(row.id, cellOf(answer), content) : h("span", {className: "fact"}, content);
  });
}

// Show in an element of a card which cluster its row has at another level, if one is in use.
function writeLevelFact(element) {
  element.hidden = level === null;
  if (level !== null) element.replaceChildren(...label(element.row.levels[level]), muted(`level ${level}`));
  return element;
}

function reasons(row) {
  if (!row.near) return muted("This result does not store its labelled rows. Run its job again to see them.");
  if (row.x === null) return muted("This row is all zeros, or another stand-in for a failed item.");
  const near = codes(row.near).map(position => rows[position]);
  if (!near.length) return muted("No other labelled row reaches this one.");

  const held = lists.given.length;
  const {total} = data.lists.given;
  const among = held < total ? `, among ${number(held)} of the ${number(total)}` : "";
  return [
    muted(`The nearest labelled rows${among}:`),
    h("ul", {}, near.map(other => h("li", {}, mention(other), h("div", {}, label(other.given))))),
  ];
}

// Return a row's card. In a label job, an `opened` one shows its reasons at once.
function card(row, opened = false) {
  const notes = h("div", {className: "notes"}, h("bdi", {}, row.id));
  if (row.group !== undefined) notes.append(h("bdi", {}, `group ${row.group} of ${counted(row.size, "row")}`));
  if (row.novelty !== undefined) notes.append(h("bdi", {}, `novelty ${row.novelty.toFixed(2)}`));
  const facts = h("div", {className: "facts"}, cardAnswers(row));
  if (row.levels) facts.prepend(writeLevelFact(h("span", {className: "fact at-level", row})));
  const article = h("article", {}, h("div", {}, row.text && cardText(row), keptValues(row), notes), facts);

  if (data.job === "label") {
    const why = h("div", {className: "why", hidden: true});
    const toggle = h("button", {className: "link", ariaExpanded: false}, "Why?");
    toggle.onclick = () => {
      why.hidden = !why.hidden;
      toggle.ariaExpanded = !why.hidden;
      why.replaceChildren(h("div", {}, reasons(row)));
    };
    if (opened) toggle.click();
    notes.append(toggle);
    const placeholder = data.several ? "Correct labels: a|b, or []" : "Correct label";
    article.append(field(row.id, `Correct label of ${row.id}`, placeholder), why);
  }
  if (data.plot && row.x !== null) notes.append(rowLink(row, "On the map"));
  return article;
}
