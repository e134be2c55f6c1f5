// The form as a file, and the command that takes it.

// As `guard` in io/formulas.py, which the reader undoes.
function guard(cell) {
  const blank = " \t\r\n\u00a0\u3000\0";
  const inner = cell.replace(/([;\t\r\n])('*[ "]*[-=+@])/g, "$1'$2");
  const isNumber = /^-\d+(\.\d+)?$/.test(inner);
  const before = new RegExp(`^'*[-=+@${blank}]`).test(inner) && !isNumber ? "'" : "";
  const after = new RegExp(`[${blank}]'*$`).test(inner) ? "'" : "";
  return before + inner + after;
}

function asCsv([header, ...body]) {
  const lines = body.map(line => line.map(cell => `"${guard(cell).replaceAll('"', '""')}"`));
  return [header, ...lines].map(line => line.join(",") + "\r\n").join("");
}

function saveCsv(name, csv) {
  // Without the byte-order mark, Excel assumes the machine's code page.
  const file = new Blob(["\ufeff", csv], {type: "text/csv"});
  h("a", {href: URL.createObjectURL(file), download: name}).click();
}

// Returns four hexadecimal digits of the hash FNV-1a.
function shortHash(text) {
  let hash = 0x811c9dc5;
  for (const letter of text) hash = Math.imul(hash ^ letter.codePointAt(0), 0x01000193);
  return (hash >>> 16).toString(16).padStart(4, "0");
}

// Returns the form that has these lines: its file's `name` and `csv`, the classes that it loses, and its commands.
function formOf(lines) {
  const csv = asCsv(entryKind.formTable(lines));
  const lastTyped = lines.reduce((time, line) => Math.max(time, line.entry?.typed ?? 0), 0);
  const date = new Date(lastTyped || Date.parse(thisResult.finished));
  const time = date.toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  const stamped = text => text.replaceAll(data.next.stamp, `${time}-${shortHash(thisResult.identity + csv)}`);

  const lost = naming ? [] : classesLost(lines);
  const losesClass = lost.length > 0;
  const mayMissRows = !naming && lines.some(line => !byId.has(line.key));
  const job = data.next.commands.find(some => some.loses_class === losesClass && some.may_miss_rows === mayMissRows);
  return {csv, lost, name: stamped(data.next.form), command: stamped(job.command), report: stamped(data.next.report)};
}

function downloadForm() {
  const {name, csv} = formOf(formLines());
  saveCsv(name, csv);
  changeEntries(() => {
    notebook.downloaded.push(name);
    notebook.downloadedAt = Math.max(Date.now(), notebook.edited + 1);
  });
}
