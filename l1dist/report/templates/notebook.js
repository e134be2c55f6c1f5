// A notebook has all that the reader has typed for one job, on any night. The browser's storage has one for each job.
const NOTEBOOK_PREFIX = "l1dist notebook ";
const naming = data.job === "cluster";
const thisResult = data.work ? snapshotOfResult() : null;

let notebook = thisResult ? emptyNotebook() : null;
let otherNotebooks = [];
let isStored = false;
let storageRefuses = false;

function emptyNotebook() {
  return {
    key: NOTEBOOK_PREFIX + thisResult.identity,
    kind: data.several ? "multi-label" : data.job,
    entries: [],  // the corrections or the names, in the order in which they were typed
    edited: Date.parse(thisResult.finished),  // the time of the last entry
    confirmed: [],  // the names that were questioned, and are meant as they are
    downloaded: [],  // the file names of the forms
    downloadedAt: 0,  // the time of the last download
    spreads: false,  // whether the rows of clusters without a name go to the named ones
    copied: [],  // the keys of the other notebooks whose entries were taken over
    results: [],  // the identities of the results whose pages have shown it
    pages: [],  // the files of those pages
    latest: thisResult.identity,  // the newest of those results
    snapshots: {},  // by identity: of that result, and of those whose clusters the entries name
  };
}

// Returns the notebook under a key of the storage, or null if there is none that can be read.
function readNotebook(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function storedNotebooks() {
  try {
    const keys = Object.keys(localStorage).filter(key => key.startsWith(NOTEBOOK_PREFIX));
    return keys.map(readNotebook).filter(found => found?.entries);
  } catch {
    storageRefuses = true;
    return [];
  }
}

// Returns whether the browser took it.
function storeNotebook(changed) {
  try {
    if (changed.entries.length) localStorage.setItem(changed.key, JSON.stringify(changed));
    else localStorage.removeItem(changed.key);
    return true;
  } catch {
    return false;
  }
}

const latestResult = some => some.snapshots[some.latest];

// Finds this job's notebook among the stored ones.
function openNotebook() {
  if (storageRefuses) return;  // the one in memory is then the newer
  const all = storedNotebooks().sort((a, b) => b.edited - a.edited);
  const ofKind = all.filter(some => some.kind === notebook.kind);
  const own = ofKind.find(some => some.results.includes(thisResult.identity))
    ?? ofKind.find(some => data.work.has_ids && some.results.includes(thisResult.previous))
    ?? ofKind.find(some => isSameJob(latestResult(some), thisResult));
  if (own) notebook = own;
  else if (isStored) notebook = emptyNotebook();  // another tab has discarded it
  isStored = Boolean(own);
  otherNotebooks = all.filter(some => some !== own);
}

// Lets `change` alter the notebook, and stores it.
function changeNotebook(change) {
  // Another tab may have added entries, and this one may not have heard of it yet.
  if (!storageRefuses) notebook = readNotebook(notebook.key) ?? notebook;
  notebook.snapshots[thisResult.identity] = thisResult;
  if (thisResult.finished > latestResult(notebook).finished) notebook.latest = thisResult.identity;
  notebook.results = [...new Set([...notebook.results, thisResult.identity])];
  notebook.pages = [...new Set([...notebook.pages, location.pathname])];
  change();

  const needed = new Set([notebook.latest, ...notebook.entries.map(entry => entry.result)]);
  for (const identity of Object.keys(notebook.snapshots)) {
    const isNeeded = naming ? needed.has(identity) : identity === notebook.latest;
    if (!isNeeded) delete notebook.snapshots[identity];
  }
  storageRefuses = !storeNotebook(notebook);
  isStored = !storageRefuses && notebook.entries.length > 0;
}

// Adds an entry with its time of typing, which is also its identity. Call it within `changeNotebook`.
function addEntry(entry) {
  notebook.edited = Math.max(Date.now(), notebook.edited + 1);
  notebook.entries.push({...entry, typed: notebook.edited});
}

function removeEntry(entry) {
  notebook.entries = notebook.entries.filter(other => other.typed !== entry.typed);
}
