// Entries that the browser keeps for other jobs, where the reader may have expected to find them here.

const unusedEntries = other => other.entries.filter(entry => entry.value && entry.used === undefined);

function mayBeExpectedHere(other) {
  if (notebook.copied.includes(other.key) || !unusedEntries(other).length) return false;
  if (other.pages.includes(location.pathname)) return true;
  const {path, input} = latestResult(other);
  return other.kind === notebook.kind && (path === thisResult.path || input === thisResult.input);
}

// The other job keeps its entries, and those that were typed here win.
function copyEntries(other) {
  changeEntries(() => {
    const typedHere = new Set(notebook.entries.map(entry => entry.id));
    const added = unusedEntries(other).filter(entry => naming || !typedHere.has(entry.id));
    notebook.entries = [...added, ...notebook.entries];
    notebook.snapshots = {...other.snapshots, ...notebook.snapshots};
    notebook.copied.push(other.key);
  });
  $("kept").focus({preventScroll: true});
}

function downloadEntries(other) {
  const entries = unusedEntries(other);
  if (other.kind === "cluster") {
    const lines = entries.map(({code, value, keywords}) => [String(code), value, keywords]);
    saveCsv("other-names.csv", asCsv([["cluster", "name", "keywords"], ...lines]));
  } else {
    const lines = entries.map(({id, value, text}) => [id, value, text, "true"]);
    saveCsv("other-corrections.csv", asCsv([["id", "label", "text", "verified"], ...lines]));
  }
}

function otherJobNotice(other) {
  const count = counted(unusedEntries(other).length, other.kind === "cluster" ? "name" : "correction");
  const actions = [h("button", {onclick: () => downloadEntries(other)}, "Download them")];
  if (other.kind === notebook.kind) actions.push(h("button", {onclick: () => copyEntries(other)}, "Use them here"));
  const sentence = h("span", {},
    `This browser also keeps ${count} for `, h("bdi", {}, latestResult(other).path),
    ", which had other rows or classes. A report of that job still shows them.");
  return h("p", {className: "question"}, sentence, actions);
}
