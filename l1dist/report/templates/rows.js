// The rows and the classes that the page holds.
const rows = records(data.rows, "id");
rows.forEach((row, position) => row.position = position);
const byId = new Map(rows.map(row => [row.id, row]));

// Each list of rows by its name. What a list says of a row, such as its given label, joins the row.
const lists = {};
for (const [name, columns] of Object.entries(data.lists)) {
  lists[name] = [];
  for (const {rows: position, label, confidence, ...facts} of records(columns, "rows")) {
    const row = Object.assign(rows[position], facts);
    if (name === "suspects") Object.assign(row, {suggested: label, suggestedConfidence: confidence});
    lists[name].push(row);
  }
}

// Return the entries of the legend that a row belongs to, at the level in use.
const groupsOf = row => groupsIn(level === null ? row.label : row.levels[level]);

// Return the classes, or the clusters of the level in use, as columns and as one object each.
const classColumns = () => level === null ? data.classes : data.levels[level].classes;
const shownClasses = () => records(classColumns(), "code");
const largestFirst = classes => classes.toSorted((a, b) => b.size - a.size);

// Return the arguments of the export that has all of those classes.
function classesExport() {
  return "classes.csv --table classes" + (level === null ? "" : ` --level ${level}`);
}
