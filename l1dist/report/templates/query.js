// Which rows and classes a search finds.

// The letters that Unicode does not split into a plain letter and an accent.
const PLAIN_LETTERS = {ß: "ss", ς: "σ", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe"};

// Return a text without case and accents, with one kind of each quotation mark, and with a single
// space for any run of spaces and underscores.
function folded(text) {
  return text
    .replace(/[‘’‚ʼ`´′]/g, "'")
    .replace(/[“”„«»]/g, '"')
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f\u00ad\u200b]/g, "")
    .replace(/[ßςøłđıæœ]/g, letter => PLAIN_LETTERS[letter])
    .replace(/[\s_]+/g, " ")
    .normalize("NFC");
}

// A phrase in either kind of quotes, one whose closing quote is yet to be typed, or a word.
const TERM = /"([^"]*)"|'(.+?)'(?= |$)|"(.*)|(\S+)/g;
// A character of a script that has spaces between its words.
const WORD_CHARACTER = String.raw`[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N}]`;

// Return a pattern for each term of a query. A word may be part of a longer one, and a phrase not.
function patternsOf(query) {
  const patterns = [];
  for (const [, doubleQuoted, singleQuoted, unfinished, word] of folded(query).matchAll(TERM)) {
    const phrase = doubleQuoted ?? singleQuoted;
    const term = (phrase ?? unfinished ?? word).trim();
    if (!term) continue;
    let source = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    if (phrase && new RegExp(`^${WORD_CHARACTER}`, "u").test(term)) source = `(?<!${WORD_CHARACTER})${source}`;
    if (phrase && new RegExp(`${WORD_CHARACTER}$`, "u").test(term)) source = `${source}(?!${WORD_CHARACTER})`;
    patterns.push(new RegExp(source, "u"));
  }
  return patterns;
}

function rowMatches(row, patterns) {
  row.folded ??= `${folded(row.id)}\n${folded(row.text ?? "")}`;
  return patterns.length > 0 && patterns.every(pattern => pattern.test(row.folded));
}

// Return the codes of the classes that a query names in `whole`, and those that it names in `part`.
function classesNamed(query, patterns) {
  const bare = text => folded(text).replaceAll('"', "").trim();
  const wanted = bare(query);
  const whole = [];
  const part = [];
  if (!wanted) return {whole, part};
  for (const {code} of legendEntries()) {
    const name = bare(nameOf(code));
    const isNumbered = !data.names && wanted === `cluster ${code}`;
    const hasOnlyNumber = name === `cluster ${code}`;
    if (name === wanted || isNumbered) whole.push(code);
    else if (!hasOnlyNumber && patterns.every(pattern => pattern.test(name))) part.push(code);
  }
  return {whole, part};
}

// Return what a query finds within the class `within`, or in all rows if that is null.
// `found` has the row whose id is `exact`, then the rows of the `named` classes, of which there are
// `ofNamed`, and then those that have the words. The `similar` classes have the words in their names.
function findRows(query, within) {
  const patterns = patternsOf(query);
  const {whole: named, part: similar} = classesNamed(query, patterns);
  const exact = byId.get(query) ?? byId.get(query.trim());
  const byName = [];
  const byWords = [];
  for (const row of rows) {
    const groups = groupsOf(row);
    if (row === exact || (within !== null && !groups.includes(within))) continue;
    if (groups.some(code => named.includes(code))) byName.push(row);
    else if (!query.trim() || rowMatches(row, patterns)) byWords.push(row);
  }
  const leastSureFirst = (a, b) => a.confidence - b.confidence;
  const found = [...byName.sort(leastSureFirst), ...byWords.sort(leastSureFirst)];
  if (exact) found.unshift(exact);
  return {found, exact, named, ofNamed: byName.length, similar};
}
