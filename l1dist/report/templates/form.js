// Corrections by row id, or names by cluster: kept in the browser, and downloaded as a form.
const naming = data.job === "cluster", ENTRY = naming ? "name" : "correction";
let form = {entries: [], edited: 0, downloaded: 0}, entries = new Map(), stored = true;

function load() {
  try {
    if (stored) form = JSON.parse(localStorage.getItem(data.key)) ?? form;
  } catch { stored = false; }
  entries = new Map(form.entries);
}

function save(change) {
  load();  // another tab may have added some
  change();
  form.entries = [...entries];
  try { localStorage.setItem(data.key, JSON.stringify(form)); } catch { stored = false; }
  showForm();
}

// An empty value takes the entry back.
const enter = (keys, value) => save(() => {
  for (const key of keys) value ? entries.set(key, value) : entries.delete(key);
  form.edited = Math.max(Date.now(), form.edited + 1000);
});

// An answer as --labels reads it.
function cellOf(answer) {
  const names = codes(answer).map(nameOf);
  const plain = names.length && !names.some(name => /^[[{(]|\|/.test(name));
  return plain || !data.several ? names.join("|") : JSON.stringify(names);
}

// As `guard` in io/formulas.py, which the reader undoes.
function guard(cell) {
  const blank = " \t\r\n\u00a0\u3000\0";
  cell = cell.replace(/([;\t\r\n])('*[ "]*[-=+@])/g, "$1'$2");
  const start = new RegExp(`^'*[-=+@${blank}]`).test(cell) && !/^-\d+(\.\d+)?$/.test(cell);
  return (start ? "'" : "") + cell + (new RegExp(`[${blank}]'*$`).test(cell) ? "'" : "");
}

function stamped(text) {
  const time = new Date(form.edited).toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  return text.replaceAll(data.next.stamp, time);
}

function download() {
  const header = naming ? ["cluster", "name", "size"] : ["id", "label", "suggested", "text", "verified"];
  const lines = [...entries].map(([key, value]) => {
    if (naming) return [key, value, String(data.sizes[key])];
    const row = byId.get(key), text = shorter(row?.text ?? "", 1000).replace(/[\s\0-\x1f]+/g, " ");
    return [key, value, row ? cellOf(row.suggested ?? row.label) : "", text, "true"];
  });
  const cells = lines.map(line => line.map(cell => `"${guard(cell).replaceAll('"', '""')}"`));
  // Without the byte-order mark, Excel assumes the machine's code page.
  const file = new Blob(["\ufeff", [header, ...cells, []].join("\r\n")], {type: "text/csv"});
  h("a", {href: URL.createObjectURL(file), download: stamped(data.next.form)}).click();
  const {edited} = form;
  save(() => form.downloaded = edited);
}

// Controls that show an entry. Each has the entry's `key`, and a button has a `value` to enter.
function field(key, about, placeholder) {
  const input = h("input", {key, className: "entry", ariaLabel: about, placeholder, autocomplete: "off",
    oninput: () => enter([key], input.value.trim()), onblur: showForm});
  input.setAttribute("list", "known");
  return showEntry(input);
}

const choice = (key, value, ...content) => showEntry(h("button",
  {key, value, className: "entry", onclick: () => enter([key], entries.get(key) === value ? "" : value)}, ...content));

function showEntry(control) {
  const value = entries.get(control.key) ?? "";
  if (control.tagName === "BUTTON") control.ariaPressed = control.value === value;
  else if (control !== document.activeElement) control.value = value;
  return control;
}

const isNew = value => !naming && !data.several && !data.names.includes(value);

function showForm() {
  document.querySelectorAll(".entry").forEach(showEntry);
  const waiting = entries.size && form.downloaded !== form.edited, count = counted(entries.size, ENTRY);
  const place = stored ? "This browser keeps them for this result." : "This browser will not keep them.";
  $("kept").textContent = !entries.size ? `None yet. Your ${ENTRY}s gather here, as a form for the next run.`
    : `${count}, ${waiting ? "not yet downloaded" : "downloaded"}. ${place}`;
  Object.assign($("pending"), {hidden: !waiting, textContent: `${count} to download`});
  $("rerun").hidden = $("entries").hidden = !entries.size;
  onbeforeunload = waiting && !stored ? event => event.preventDefault() : null;
  const shown = JSON.stringify(form.entries);
  if (shown === $("entries").shown) return;  // a button that is being pressed must stay
  $("entries").shown = shown;
  for (const listener of nameListeners) listener();
  $("command").replaceChildren(command(stamped(data.next.command)));
  $("entries").replaceChildren(table([naming ? "Cluster" : "Row", naming ? "Name" : "Label", "#"], [...entries].reverse(),
    ([key, value]) => [
      naming ? label(+key) : byId.has(key) ? mention(byId.get(key)) : key,
      [h("bdi", {}, value), isNew(value) && muted(" (a new class)")],
      h("button", {onclick: () => enter([key], "")}, "Undo"),
    ], {first: 10}));
}

function startForm() {
  load();
  showForm();
  onstorage = () => { load(); showForm(); };
  $("download").onclick = download;
  $("clear").onclick = () => confirm(`Discard ${counted(entries.size, ENTRY)}?`) && enter([...entries.keys()], "");
}

// What the rest of the page needs of the clusters' names. Each speaks of the level in use.
const typedName = code => naming ? entries.get(String(code)) ?? "" : "";
const nameField = code => field(String(code), `Name of cluster ${code}`, "Name");
const nameListeners = [];
const onNamesChanged = listener => nameListeners.push(listener);
function useLevel(level) {}
