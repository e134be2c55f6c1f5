// Corrections of a label job's rows. An entry has a row's `id` and its `value`, and what the page showed of that row.
// No entry is deleted once a result has it, so that it comes back if a later night lacks its form.
const verifiedCells = new Map(data.work?.verified.map(([id, names]) => [id, cellOfNames(names)]));

const startOfText = row => shorter(row?.text ?? "", 1000).replace(/[\s\0-\x1f]+/g, " ");

// Returns the label that the job was given for a row, or null if the page knows of none.
function givenCell(id) {
  if (verifiedCells.has(id)) return verifiedCells.get(id);
  const given = byId.get(id)?.given;
  return given === undefined ? null : cellOf(given);
}

// Returns whether this result has a correction: as a verified label, or as a new label that it has accepted.
function isInResult(entry) {
  const given = givenCell(entry.id);
  if (entry.result === thisResult.identity || given === null || !isSameAnswer(given, entry.value)) return false;
  if (verifiedCells.has(entry.id)) return true;
  return given !== entry.given && isSameAnswer(cellOf(byId.get(entry.id).label), given);
}

// Returns whether an earlier result had a correction, and its row has been verified anew or its class renamed since.
function isSuperseded(entry) {
  const wasUsed = entry.used !== undefined && entry.used < thisResult.finished;
  return wasUsed && verifiedCells.has(entry.id) && verifiedCells.get(entry.id) !== entry.given;
}

// Pages cut texts at different lengths, so only their common start is compared.
function hasOtherText(entry, row) {
  const now = startOfText(row);
  return !now.startsWith(entry.text) && !entry.text.startsWith(now);
}

function correctionLine(entry) {
  const row = byId.get(entry.id);
  const line = {key: entry.id, value: entry.value, entry};
  if (!row && rows.length === data.total) return {...line, aside: "This row is no longer in the data."};
  if (!row) return {...line, note: "not among this page's rows"};
  if (hasOtherText(entry, row)) {
    if (!data.work.has_ids) return {...line, aside: "Another text has this row number now. Use --ids, as row numbers move."};
    return {...line, note: "its text has changed since"};
  }
  if (entry.used < thisResult.finished) return {...line, note: "an earlier result had it, and this one lacks it"};
  const verified = verifiedCells.get(entry.id);
  if (verified !== undefined && verified !== entry.given) return {...line, note: `verified since as ${verified}`};
  return line;
}

// Returns the classes that have rows, and whose last labels the corrections replace.
function classesLost(lines) {
  const named = new Set(lines.flatMap(line => namesInCell(line.value)));
  const replaced = tally(lines.flatMap(line => namesInCell(givenCell(line.key) ?? "")));
  return data.names.filter((name, code) =>
    replaced.has(name) && !named.has(name) && replaced.get(name) === data.work.label_counts[code] && data.sizes[code] > 0);
}

const corrections = {
  noun: "correction",
  headings: ["Row", "Label"],

  known: () => data.names.filter(name => !data.former.includes(name)),

  // Notes which corrections have reached this result.
  review() {
    for (const entry of notebook.entries) {
      if (isInResult(entry) && entry.finished < thisResult.finished) entry.used ??= thisResult.finished;
    }
  },

  lines: () => notebook.entries.filter(entry => !isInResult(entry) && !isSuperseded(entry)).map(correctionLine),

  inForm: lines => lines,

  enter(id, value) {
    // A correction that a result has is not shown, so an empty field must not take it back.
    const shown = value ? notebook.entries : corrections.lines().map(line => line.entry);
    const old = shown.find(entry => entry.id === id);
    if (old) removeEntry(old);
    if (!value) return;
    const text = byId.has(id) ? startOfText(byId.get(id)) : old?.text ?? "";
    addEntry({id, value, text, given: givenCell(id), result: thisResult.identity, finished: thisResult.finished});
  },

  undo: line => removeEntry(line.entry),

  describe(line) {
    if (!line.aside && byId.has(line.key)) return mention(byId.get(line.key));
    return [h("bdi", {}, shorter(line.entry.text, 120)), muted(" id ", h("bdi", {}, line.key))];
  },

  notices() {
    const count = notebook.entries.filter(isInResult).length;
    if (!count) return [];
    return [`${counted(count, "correction")} that you typed ${count === 1 ? "is" : "are"} in this result, and no longer listed here.`];
  },

  formTable(lines) {
    const body = lines.map(({key, value, entry}) => {
      const row = byId.get(key);
      if (!row) return [key, value, "", entry.text, "true"];
      return [key, value, cellOf(row.suggested ?? row.label), startOfText(row), "true"];
    });
    return [["id", "label", "suggested", "text", "verified"], ...body];
  },
};
