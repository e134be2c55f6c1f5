// The section that lists the reader's entries, and hands them over as a form with its command.
const FIRST_LINES = 10;
let namesInResult = 0;  // in a label job's page, the typed names of clusters that became its classes

// Fills an element anew only if `state` has changed, because a button that is being pressed must stay.
function redrawPart(id, state, draw) {
  const part = $(id);
  const now = JSON.stringify(state);
  if (part.drawn === now) return;
  part.drawn = now;
  part.replaceChildren(...draw());
}

// Makes a change from a line of a list. The line that is then in its place gets the focus, at the same height.
function changeInPlace(list, change) {
  const linesOfList = () => [...$(list).querySelectorAll("tbody tr")];
  const index = linesOfList().findIndex(line => line.contains(document.activeElement));
  const top = linesOfList()[index]?.getBoundingClientRect().top;
  change();
  const lines = linesOfList();
  const successor = lines[index] ?? lines.at(-1);
  (successor?.querySelector(".undo") ?? $("kept")).focus({preventScroll: true});
  if (lines[index]) scrollBy(0, successor.getBoundingClientRect().top - top);
}

function lineCells(list, line, known) {
  const inPlace = change => changeInPlace(list, change);
  const isNew = !naming && namesInCell(line.value).some(name => !known.has(name));
  const notes = [isNew ? "a new class" : "", line.note].filter(Boolean).map(note => muted(` (${note})`));
  const remark = line.aside ? [line.aside] : questionAbout(line.key, line.value, inPlace);
  const undo = h("button", {className: "undo"}, line.aside ? "Discard" : "Undo");
  undo.onclick = () => {
    undo.focus({preventScroll: true});  // not every browser focuses a button that is clicked
    inPlace(() => changeEntries(() => entryKind.undo(line)));
  };
  const canUndo = line.entry || !line.aside;
  return [
    entryKind.describe(line),
    [h("bdi", {}, line.value), ...notes, h("div", {className: "question"}, remark)],
    canUndo ? undo : "",
  ];
}

// Lists the lines, the newest first. As many stay in view as were before.
function showLines(list, lines) {
  const first = Math.max(FIRST_LINES, $(list).querySelectorAll("tbody tr").length);
  redrawPart(list, [lines, [...nameDoubts]], () => {
    if (!lines.length) return [];
    const known = new Set(entryKind.known());
    return [table([...entryKind.headings, "#"], lines.toReversed(), line => lineCells(list, line, known), {first})];
  });
}

// Says what becomes of the rows of clusters without a name, and returns how many classes the form has.
function showUnnamed(lines) {
  const unnamed = unnamedClusters(lines);
  const sizes = data.work.sizes[levelOfLine(lines[0])];
  const rowCount = unnamed.reduce((sum, code) => sum + sizes[code], 0);
  const nameCount = new Set(lines.map(line => line.value)).size;
  $("unnamed").hidden = !unnamed.length;
  $("unnamed-count").textContent = `You have named ${number(lines.length)} of the ${number(lines.length + unnamed.length)} clusters. `
    + `What should become of the other ${counted(rowCount, "row")}?`;
  $("stand-in").textContent = unnamed.length ? standInName(unnamed[0]) : "";
  $("name-count").textContent = counted(nameCount, "name");
  $(notebook.spreads ? "spread" : "keep-apart").checked = true;
  return notebook.spreads ? nameCount : nameCount + unnamed.length;
}

function showCommands(form, lines) {
  const classCount = naming ? showUnnamed(lines) : Infinity;
  const cautions = [];
  const doubtful = new Set(lines.flatMap(line => namesInCell(line.value)).filter(name => nameDoubts.has(name)));
  for (const name of doubtful) {
    cautions.push(`“${name}” is nearly “${nameDoubts.get(name)}”, and would be a class of its own. Answer the question beside it first.`);
  }
  for (const name of form.lost) {
    cautions.push(`No label will name “${name}” any more, so the command lets that class go with --allow lost-class.`);
  }
  if (classCount < 2) cautions.push("A label job needs two classes or more, so type another name first.");
  redrawPart("cautions", cautions, () => cautions.map(text => h("p", {}, text)));
  $("handover").hidden = classCount < 2;
  redrawPart("command", form.command, () => [command(form.command)]);
  redrawPart("next-report", form.report, () => [command(form.report)]);
}

function showNotices(lines) {
  const notices = entryKind.notices(placedLines(), lines);
  if (namesInResult) notices.push(`This result has ${counted(namesInResult, "name")} that you gave to clusters.`);
  const others = otherNotebooks.filter(mayBeExpectedHere);
  redrawPart("notices", [notices, others.map(other => [other.key, other.edited])],
    () => [...notices.map(text => h("p", {}, text)), ...others.map(otherJobNotice)]);
}

function formStatus(lines, isWaiting) {
  const count = counted(lines.length, entryKind.noun);
  const refusal = "This browser refuses to keep them, so download them before you leave the page.";
  if (!lines.length) {
    const opening = notebook.entries.length ? "Nothing to download." : "None yet.";
    const invitation = `${opening} Your ${entryKind.noun}s gather here, as a form for the next run.`;
    return storageRefuses ? `${invitation} ${refusal}` : invitation;
  }
  const state = isWaiting ? `${count}, not yet downloaded from this page.` : `${count}, with nothing new to download.`;
  if (storageRefuses) return `${state} ${refusal}`;
  if (!isStored) return state;
  return `${state} This browser keeps them, also for this job's later reports.`;
}

function showForm() {
  const lines = formLines();
  const aside = typedLines.filter(line => line.aside);
  const form = lines.length ? formOf(lines) : null;
  const unused = lines.filter(line => !line.isUsed).length;
  const isWaiting = unused > 0 && !notebook.downloaded.includes(form.name);

  $("kept").textContent = formStatus(lines, isWaiting);
  $("kept").classList.toggle("caution", storageRefuses);
  showNotices(lines);
  showLines("entries", lines);
  showLines("aside-lines", aside);
  $("aside").hidden = !aside.length;
  $("rerun").hidden = !form;
  if (form) showCommands(form, lines);

  const reminders = [];
  if (isWaiting) reminders.push(`${counted(unused, entryKind.noun)} to download`);
  if (isWaiting && storageRefuses) reminders.push("not kept by this browser");
  if (aside.length) reminders.push(`${number(aside.length)} set aside`);
  $("pending").textContent = reminders.join(", ");
  $("pending").hidden = !reminders.length;
  const isAtRisk = storageRefuses && (isWaiting || lines.length < typedLines.length);
  window.onbeforeunload = isAtRisk ? event => event.preventDefault() : null;
}

function discardAll() {
  const lines = formLines();
  if (!confirm(`Discard ${counted(lines.length, entryKind.noun)}?`)) return;
  changeEntries(() => {
    for (const line of lines) entryKind.enter(line.key, "");
  });
  $("kept").focus({preventScroll: true});
}

function startForm() {
  openNotebook();
  if (isStored) changeNotebook(entryKind.review);
  if (data.work.from_clusters) namesInResult = markNamesUsed();
  entryListeners.push(showFields, showForm);
  refreshEntries();

  window.addEventListener("storage", () => {
    openNotebook();
    refreshEntries();
  });
  $("download").onclick = downloadForm;
  $("clear").onclick = discardAll;
  $("unnamed").onchange = () => changeEntries(() => notebook.spreads = $("spread").checked);
  for (const place of document.querySelectorAll("[data-command]")) place.append(command(place.dataset.command));
}
