// The controls that show an entry and change it: a field to type in, and a button for one answer.

// Returns a field for the entry of a row or a cluster, with a place below it for a question.
function field(key, about, placeholder) {
  const input = h("input", {className: "entry", ariaLabel: about, placeholder, autocomplete: "off", spellcheck: false});
  input.setAttribute("list", "known");
  const wrapper = h("div", {className: "field", key}, input, h("div", {className: "question", role: "status"}));
  input.onfocus = () => offerNames(input);
  input.oninput = () => {
    enterValue(key, input.value.trim());
    offerNames(input);
  };
  input.onblur = () => showField(wrapper);
  showField(wrapper);
  return wrapper;
}

function showField(wrapper) {
  const [input, question] = wrapper.children;
  const value = typedValues.get(wrapper.key) ?? "";
  const isBeingTyped = input === document.activeElement && document.hasFocus();
  if (!isBeingTyped) input.value = value;

  const asked = JSON.stringify([value, namesInCell(value).map(name => nameDoubts.get(name))]);
  if (asked === question.asked) return;  // a button that is being pressed must stay
  question.asked = asked;
  question.replaceChildren(...questionAbout(wrapper.key, value, change => {
    change();
    input.focus({preventScroll: true});
  }));
}

// Returns the question about a near miss in `value`, if it has one. `answer` is given the change that was chosen.
function questionAbout(key, value, answer) {
  const names = namesInCell(value);
  const doubtful = names.find(name => nameDoubts.has(name));
  if (doubtful === undefined) return [];
  const meant = nameDoubts.get(doubtful);
  const repaired = cellOfNames(names.map(name => name === doubtful ? meant : name));
  const repair = () => enterValue(key, repaired);
  const keep = () => changeEntries(() => notebook.confirmed.push(doubtful));
  return [
    h("span", {}, "Did you mean ", h("b", {}, h("bdi", {}, meant)), "?"),
    h("button", {onclick: () => answer(repair)}, "Yes"),
    h("button", {onclick: () => answer(keep)}, "No, keep mine"),
  ];
}

// Fills the list that the browser offers under a field: the known names, and those typed in other fields.
function offerNames(input) {
  const elsewhere = typedLines.filter(line => line.aside || line.key !== input.parentElement.key);
  const typed = elsewhere.flatMap(line => namesInCell(line.value)).filter(name => !nameDoubts.has(name));
  // After `a|`, the offers are for the next tag.
  const start = data.several ? input.value.slice(0, input.value.lastIndexOf("|") + 1) : "";
  const offers = [...new Set([...entryKind.known(), ...typed])].map(name => start + name);
  const list = $("known");
  if (list.offered === offers.join("\n")) return;
  list.offered = offers.join("\n");
  list.replaceChildren(...offers.map(value => h("option", {value})));
}

// Returns a button that enters `value`, or takes it back if it has been entered.
function choice(key, value, ...content) {
  const button = h("button", {key, value, className: "entry"}, ...content);
  button.onclick = () => enterValue(key, isChosen(button) ? "" : value);
  button.ariaPressed = isChosen(button);
  return button;
}

const isChosen = button => typedValues.has(button.key) && isSameAnswer(typedValues.get(button.key), button.value);

function showFields() {
  for (const wrapper of document.querySelectorAll(".field")) showField(wrapper);
  for (const button of document.querySelectorAll("button.entry")) button.ariaPressed = isChosen(button);
}
