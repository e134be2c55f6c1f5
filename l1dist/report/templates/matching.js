// Recognising a job, and its clusters, in the result of another night.
// Paths change from night to night and get reused, so the evidence is a sample of the rows.

// Results of one job group their rows at least so alike, where 0 is chance and 1 is the same.
const LEAST_AGREEMENT = 0.3;
// A cluster under another number is the same one if each has this share of the other's rows.
const SAME_CLUSTER = 0.6;

// What is remembered of this page's result, for the pages of other nights.
function snapshotOfResult() {
  const {identity, previous, finished, input, sample, own_level: ownLevel} = data.work;
  const counts = data.work.sizes.map(sizes => sizes.filter(Boolean).length);
  return {identity, previous, finished, input, sample, ownLevel, counts, path: data.path, classes: data.names ?? []};
}

// Returns, for each row that two samples share, its place in the first and in the second.
function sharedPlaces(first, second) {
  const placeInSecond = new Map(second.ids.map((id, at) => [id, at]));
  const places = first.ids.map((id, at) => [at, placeInSecond.get(id)]);
  return places.filter(([, other]) => other !== undefined);
}

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

// Returns the adjusted Rand index of two groupings of the same rows, or NaN if it has no meaning.
function adjustedRandIndex(first, second) {
  const pairsAmong = count => count * (count - 1) / 2;
  const pairsTogether = groups => [...tally(groups).values()].reduce((sum, size) => sum + pairsAmong(size), 0);
  const inFirst = pairsTogether(first);
  const inSecond = pairsTogether(second);
  const inBoth = pairsTogether(first.map((group, at) => `${group} ${second[at]}`));
  const byChance = inFirst * inSecond / pairsAmong(first.length);
  return (inBoth - byChance) / ((inFirst + inSecond) / 2 - byChance);
}

// Returns whether two snapshots are of one job: one follows the other, or their rows, texts and classes mostly agree.
function isSameJob(before, now) {
  const follows = now.previous === before.identity || before.previous === now.identity;
  if (follows && data.work.has_ids) return true;

  const shared = sharedPlaces(before.sample, now.sample);
  if (before.sample.texts && now.sample.texts) {
    if (follows) return true;  // a row that has moved is then known by its text
    const sameText = shared.filter(([there, here]) => before.sample.texts[there] === now.sample.texts[here]);
    if (2 * sameText.length <= shared.length) return false;
  }
  const classesBefore = new Set(before.classes);
  const commonClasses = now.classes.filter(name => classesBefore.has(name));
  const fewerClasses = Math.min(before.classes.length, now.classes.length);
  if (!follows && 2 * commonClasses.length < fewerClasses) return false;

  const groupsBefore = shared.map(([there]) => before.sample.levels[before.ownLevel][there]);
  const groupsNow = shared.map(([, here]) => now.sample.levels[now.ownLevel][here]);
  return adjustedRandIndex(groupsBefore, groupsNow) >= LEAST_AGREEMENT;
}

// Returns the level of `now` that stands for a level of `before`: its own, or the nearest in number of clusters.
function matchingLevel(before, level, now) {
  if (level === before.ownLevel) return now.ownLevel;
  const distances = now.counts.map(count => Math.abs(Math.log(count / before.counts[level])));
  return distances.indexOf(Math.min(...distances));
}

// Returns a Map from the clusters at a level of `before` to their {level, code} in `now`. It lacks those that are gone.
function matchClusters(before, level, now) {
  const target = matchingLevel(before, level, now);
  const shared = sharedPlaces(before.sample, now.sample);
  const codesBefore = shared.map(([there]) => before.sample.levels[level][there]);
  const codesNow = shared.map(([, here]) => now.sample.levels[target][here]);
  const sizesBefore = tally(codesBefore);
  const sizesNow = tally(codesNow);
  // --previous keeps the numbers of a result's own clusters, but may give a free one to other rows.
  const keepsNumbers = now.previous !== null && level === before.ownLevel;

  const matches = new Map();
  for (const [pair, count] of tally(codesBefore.map((code, at) => `${code} ${codesNow[at]}`))) {
    const [from, to] = pair.split(" ").map(Number);
    if (to < 0) continue;
    const shares = [count / sizesBefore.get(from), count / sizesNow.get(to)];
    const hasSameRows = Math.min(...shares) >= SAME_CLUSTER;
    const keptItsNumber = keepsNumbers && from === to && Math.max(...shares) >= SAME_CLUSTER;
    if (hasSameRows || (keptItsNumber && !matches.has(from))) matches.set(from, {level: target, code: to});
  }
  return matches;
}
