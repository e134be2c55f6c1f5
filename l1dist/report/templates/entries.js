// The reader's entries as they stand in this result, and the ways to change them.
// `corrections` and `clusterNames` turn entries into lines. A line has the `key` of its row or cluster, its `value`,
// and its `entry` unless it is from --names. It may have a `note`, or in `aside` the reason why it fits no row or cluster.
const entryKind = naming ? clusterNames : corrections;

let typedLines = [];
let typedValues = new Map();  // by key
let nameDoubts = new Map();
const entryListeners = [];

function refreshEntries() {
  typedLines = entryKind.lines();
  typedValues = new Map(placedLines().map(line => [line.key, line.value]));
  nameDoubts = doubtfulNames(typedLines, entryKind.known());
  for (const listener of entryListeners) listener();
}

const placedLines = () => typedLines.filter(line => !line.aside);
const formLines = () => entryKind.inForm(placedLines());

function changeEntries(change) {
  changeNotebook(change);
  refreshEntries();
}

// An empty value takes the entry back.
const enterValue = (key, value) => changeEntries(() => entryKind.enter(key, value));

// What the rest of the page needs of the clusters' names. Each speaks of the level in use, unless it is given one.
// A level is a column of the result's levels, or null for its own clusters.
function typedName(code, level = namingLevel) {
  if (!naming) return "";
  return typedValues.get(clusterKey(level ?? data.work.own_level, code)) ?? "";
}

const nameField = code => field(clusterKey(namingLevel, code), `Name of cluster ${code}`, "Name");

function onNamesChanged(listener) {
  let heard = JSON.stringify([...typedValues]);
  entryListeners.push(() => {
    const now = JSON.stringify([...typedValues]);
    if (naming && now !== heard) listener();
    heard = now;
  });
}

function useLevel(level) {
  if (!naming) return;
  namingLevel = level ?? data.work.own_level;
  refreshEntries();
}
