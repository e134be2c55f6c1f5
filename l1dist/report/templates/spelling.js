// The names in what was typed, and the names that one may be a slip for.

// Returns an answer as --labels reads it.
const cellOf = answer => cellOfNames(codes(answer).map(code => nameOf(code)));

function cellOfNames(names) {
  const needsList = names.length === 0 || names.some(name => /^[[{(]|\|/.test(name));
  return data.several && needsList ? JSON.stringify(names) : names.join("|");
}

// Returns the names in a cell: one, or under --multi-label those of `a|b` or of a list.
function namesInCell(cell) {
  if (!data.several) return cell ? [cell] : [];
  let names;
  try {
    names = JSON.parse(cell);
  } catch {
    names = null;
  }
  if (!Array.isArray(names)) names = cell.split("|");
  return names.map(name => String(name).trim()).filter(Boolean);
}

// Returns whether a job reads two cells as the same answer.
function isSameAnswer(first, second) {
  const essence = cell => JSON.stringify([...new Set(namesInCell(cell.normalize("NFKC")))].sort());
  return essence(first) === essence(second);
}

// Returns a name without case, accents, gaps and stops. Signs stay, since CD4+ is not CD4.
const bareName = name => name.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f\s_.,;:!?'"*]|-(?=\p{L})/gu, "");

// Returns how many letters must be added, removed, changed or swapped to turn one name into the other.
function typingDistance(first, second) {
  const costs = [Array.from({length: second.length + 1}, (_, j) => j)];
  for (let i = 1; i <= first.length; i++) {
    costs[i] = [i];
    for (let j = 1; j <= second.length; j++) {
      const change = first[i - 1] === second[j - 1] ? 0 : 1;
      costs[i][j] = Math.min(costs[i - 1][j] + 1, costs[i][j - 1] + 1, costs[i - 1][j - 1] + change);
      const isSwap = i > 1 && j > 1 && first[i - 1] === second[j - 2] && first[i - 2] === second[j - 1];
      if (isSwap) costs[i][j] = Math.min(costs[i][j], costs[i - 2][j - 2] + 1);
    }
  }
  return costs[first.length][second.length];
}

// Returns the one of `others` that `name` may be a slip for, or null. Names with other numbers are no slips.
function nearMiss(name, others) {
  const digits = text => text.replace(/\D/g, "");
  const typed = bareName(name);
  let nearest = null;
  let least = Infinity;
  for (const other of others) {
    const bare = bareName(other);
    const length = Math.max(typed.length, bare.length);
    let allowed = 0;
    if (length >= 3) allowed = 1;
    if (length >= 9) allowed = 2;
    if (digits(bare) !== digits(typed) || Math.abs(bare.length - typed.length) > allowed) continue;
    const distance = typingDistance(typed, bare);
    if (distance <= allowed && distance < least) {
      nearest = other;
      least = distance;
    }
  }
  return nearest;
}

// Returns a Map from each doubtful name among `lines` to the name that may be meant: a known one, or one typed before.
function doubtfulNames(lines, known) {
  const earlier = new Set(known);
  const doubts = new Map();
  for (const name of lines.flatMap(line => namesInCell(line.value))) {
    if (earlier.has(name) || doubts.has(name)) continue;
    const meant = notebook.confirmed.includes(name) ? null : nearMiss(name, earlier);
    if (meant === null) earlier.add(name);
    else doubts.set(name, meant);
  }
  return doubts;
}
