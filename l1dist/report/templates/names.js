// Names of clusters. An entry has its `value`, and the `result`, `level` and `code` of the cluster that it names.
// An entry without a value takes back the name that the table of --names gave, which is its `removed`.
let namingLevel = data.work?.own_level;

const clusterKey = (level, code) => `${level} ${code}`;
const clusterOfKey = key => key.split(" ").map(Number);
const standInName = code => `cluster ${code}`;

// Returns the table of --names, or its `lost` part, by key. A stand-in that an earlier form had is no name.
function earlierNames(part) {
  const earlier = data.work?.earlier;
  if (!earlier) return new Map();
  const level = earlier.level ?? data.work.own_level;
  const named = Object.entries(earlier[part]).filter(([code, name]) => name !== standInName(code));
  return new Map(named.map(([code, name]) => [clusterKey(level, code), name]));
}

const tableNames = earlierNames("names");
const clusterMatches = new Map();  // by the result and the level that they are from

// Returns the {level, code} in this result of the cluster that an entry names, or undefined if it is gone.
function clusterOfEntry({result, level, code}) {
  if (result === thisResult.identity) return {level, code};
  const from = `${result} ${level}`;
  if (!clusterMatches.has(from)) clusterMatches.set(from, matchClusters(notebook.snapshots[result], level, thisResult));
  return clusterMatches.get(from).get(code);
}

// Returns the keywords and the typical rows of a cluster, as far as the page has them.
function clusterProfile(level, code) {
  const columns = level === data.work.own_level ? data.classes : data.levels[level].classes;
  const at = columns.code.indexOf(code);
  const typical = codes(columns.typical[at] ?? []).map(place => rows[place]);
  return {keywords: (columns.keywords[at] ?? []).slice(0, 4).join(", "), typical};
}

function nameLines() {
  const lines = new Map([...tableNames].map(([key, value]) => [key, {key, value, isUsed: true}]));
  const gone = "This cluster is gone, or has other rows now.";
  const aside = [];
  for (const entry of notebook.entries) {
    const cluster = clusterOfEntry(entry);
    const ownKey = clusterKey(entry.level, entry.code);
    if (!cluster) {
      if (entry.value) aside.push({key: ownKey, value: entry.value, entry, aside: gone});
      continue;
    }
    const key = clusterKey(cluster.level, cluster.code);
    const inTable = tableNames.get(key);
    const tableIsNewer = inTable !== undefined && entry.wasInTable && inTable !== entry.value;
    if (tableIsNewer || (!entry.value && inTable !== entry.removed)) continue;
    const displaced = lines.get(key);
    if (displaced?.entry?.value && displaced.value !== entry.value) {
      aside.push({...displaced, aside: "This cluster has a newer name."});
    }
    lines.delete(key);  // so that the lines stay in the order of typing
    lines.set(key, {key, value: entry.value, entry, isUsed: inTable === entry.value || entry.used !== undefined});
  }
  for (const [key, value] of earlierNames("lost")) {
    if (!aside.some(line => line.value === value)) aside.push({key, value, aside: gone});
  }
  return [...aside, ...lines.values()].filter(line => line.value);
}

const levelOfLine = line => clusterOfKey(line.key)[0];

// Returns the codes of the clusters that a form's lines leave without a name.
function unnamedClusters(lines) {
  const level = levelOfLine(lines[0]);
  const named = new Set(lines.map(line => line.key));
  const sizes = data.work.sizes[level];
  return [...sizes.keys()].filter(code => sizes[code] > 0 && !named.has(clusterKey(level, code)));
}

// In a label job's page: notes the typed names that have become its classes, and returns how many there are.
function markNamesUsed() {
  let count = 0;
  for (const other of otherNotebooks) {
    const isSource = Object.values(other.snapshots).some(snapshot => snapshot.path === data.work.from_clusters);
    if (other.kind !== "cluster" || !isSource) continue;
    const used = other.entries.filter(entry => data.names.includes(entry.value) && entry.typed < other.downloadedAt);
    for (const entry of used) entry.used ??= thisResult.finished;
    storeNotebook(other);
    count += used.length;
  }
  return count;
}

const clusterNames = {
  noun: "name",
  headings: ["Cluster", "Name"],

  known: () => [...tableNames.values(), ...earlierNames("lost").values()],

  // Ties the names to this result if it is the newest, so that they follow clusters which change little by little.
  review() {
    for (const entry of notebook.entries) {
      const cluster = clusterOfEntry(entry);
      if (!cluster) continue;
      if (tableNames.get(clusterKey(cluster.level, cluster.code)) === entry.value) entry.wasInTable = true;
      if (notebook.latest === thisResult.identity) Object.assign(entry, cluster, {result: thisResult.identity});
    }
  },

  lines: nameLines,

  // A form names the clusters of one level: that in use, or else the one that was named last.
  inForm(lines) {
    const atLevel = level => lines.filter(line => levelOfLine(line) === level);
    if (!lines.length || atLevel(namingLevel).length) return atLevel(namingLevel);
    return atLevel(levelOfLine(lines.at(-1)));
  },

  enter(key, value) {
    const displaced = new Set(nameLines().filter(line => line.aside).map(line => line.entry));
    for (const entry of notebook.entries) {
      const cluster = clusterOfEntry(entry);
      if (cluster && clusterKey(cluster.level, cluster.code) === key && !displaced.has(entry)) removeEntry(entry);
    }
    const [level, code] = clusterOfKey(key);
    const entry = {value, level, code, result: thisResult.identity, keywords: clusterProfile(level, code).keywords};
    if (value) addEntry(entry);
    else if (tableNames.has(key)) addEntry({...entry, removed: tableNames.get(key)});
  },

  // This brings back the table's name, if another was typed over it.
  undo(line) {
    if (line.aside || (line.entry && tableNames.get(line.key) !== line.value)) removeEntry(line.entry);
    else clusterNames.enter(line.key, "");
  },

  describe(line) {
    const [level, code] = clusterOfKey(line.key);
    const keywords = line.aside ? line.entry?.keywords : clusterProfile(level, code).keywords;
    return [`${line.aside ? "earlier " : ""}cluster ${code} `, muted(h("bdi", {}, keywords))];
  },

  notices(placed, inForm) {
    const notices = [];
    const used = placed.filter(line => line.isUsed && line.entry?.used).length;
    if (used) notices.push(`A label job has used ${number(used)} of these names. They stay here, as each form needs all of them.`);
    const elsewhere = placed.length - inForm.length;
    if (elsewhere) {
      notices.push(`A form names the clusters of one level. Switch the level to download your ${counted(elsewhere, "other name")}.`);
    }
    return notices;
  },

  // The sizes and the examples let a job check that the form is of its clusters.
  formTable(lines) {
    const level = levelOfLine(lines[0]);
    const named = lines.map(line => [clusterOfKey(line.key)[1], line.value]);
    const standIns = notebook.spreads ? [] : unnamedClusters(lines).map(code => [code, standInName(code)]);
    const table = [["cluster", "name", "size", "examples"]];
    for (const [code, name] of [...named, ...standIns]) {
      const {typical} = clusterProfile(level, code);
      const examples = typical.map(row => row.text === undefined ? row.id : shorter(row.text, 400).replaceAll("\0", " "));
      table.push([String(code), name, String(data.work.sizes[level][code]), examples.join(" | ")]);
    }
    if (level === data.work.own_level) return table;
    return table.map((line, at) => [...line, at === 0 ? "level" : String(level)]);
  },
};
