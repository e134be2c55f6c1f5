// The legend, which lists every class with its size, and picks one out.

// Return the classes of the level in use, after any rows without a class.
function legendEntries() {
  const classless = data.several
    ? [{code: UNANSWERED, size: data.unknown}, {code: NO_CLASS, size: data.untagged}]
    : [{code: NO_CLASS, size: data.unknown}];
  return [...classless.filter(({size}) => size > 0), ...largestFirst(shownClasses())];
}

const legendButtons = () => [...$("legend").querySelectorAll("[value]")];

function legendButton({code, size, keywords}) {
  const words = !data.names && keywords && h("bdi", {}, keywords.join(", "));
  return h("button", {value: code, ariaPressed: code === picked, tabIndex: -1, onclick: () => pick(code)},
    label(code), words, muted(number(size)));
}

function drawLegend() {
  const entries = legendEntries();
  const leftOut = classColumns().total - classColumns().code.length;
  const options = {first: 200, total: entries.length + leftOut, rest: classesExport()};
  $("legend").replaceChildren(paged(entries, legendButton, options));
  $("legend").scrollTop = 0;
  legendButtons()[0].tabIndex = 0;
  $("legend").onkeydown = moveInLegend;
}

// The legend is one stop for the Tab key, and the arrows move inside it.
function moveInLegend(event) {
  const buttons = legendButtons();
  const step = {ArrowDown: 1, ArrowUp: -1}[event.key];
  const other = buttons[buttons.indexOf(event.target) + step];
  if (!other) return;
  event.preventDefault();
  for (const button of buttons) button.tabIndex = button === other ? 0 : -1;
  other.focus();
}

// Show the class with this code as the picked one, and scroll the legend alone to it.
function pressLegend(code) {
  for (const button of legendButtons()) button.ariaPressed = Number(button.value) === code;
  const pressed = $("legend").querySelector("[aria-pressed=true]");
  if (!pressed) return;
  const box = pressed.getBoundingClientRect();
  const frame = $("legend").getBoundingClientRect();
  if (box.bottom <= frame.top || box.top >= frame.bottom) $("legend").scrollTop += box.top - frame.top - 8;
}
