// The data, and the pieces that the page is built from. Text enters the page as text nodes only.
const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);

function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(2).filter(Boolean));
  return element;
}

// Columns as one object for each line.
function records(columns, by) {
  const names = Object.keys(columns).filter(name => Array.isArray(columns[name]));
  return columns[by].map((_, at) => {
    const record = {};
    for (const name of names) record[name] = columns[name][at];
    return record;
  });
}

const number = value => value.toLocaleString("en");
const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
const percent = share =>
  share === null ? "–" : share > 0.99 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`;
const muted = (...children) => h("span", {className: "muted"}, ...children);
const shorter = (text, length) => text.slice(0, length).replace(/[\ud800-\udbff]$/, "");

// An answer is a code, or several that are padded with -1.
const codes = answer => [answer].flat().filter(code => code >= 0);
const nameOf = code =>
  code < 0 ? (data.several ? "no label" : "unknown") : data.names?.[code] ?? `cluster ${code}`;

const PALETTE = ["#4a7fe0", "#f08c1e", "#2fa866", "#e5534b", "#a56eeb", "#1fb5c4", "#e667ad", "#c2ab14", "#a5714f"];
const hex = channels => "#" + channels.map(value => Math.round(value).toString(16).padStart(2, 0)).join("");

function colourOf(code) {
  if (code < PALETTE.length) return PALETTE[code] ?? "#8b93a1";
  // Steps of the golden ratio round the hues keep any run of codes apart.
  const middle = [120, 165, 140][code % 3];
  return hex([0, 1, 2].map(third => middle + 88 * Math.cos(2 * Math.PI * (code * 0.618034 - third / 3))));
}

function label(answer) {
  const found = codes(answer);
  return (found.length ? found : [-1]).map(code => h("span", {className: "label"},
    h("i", {style: `background:${colourOf(code)}`}), h("bdi", {}, nameOf(code).split(/(?<=_)/).map(part => [part, h("wbr")]))));
}

const quoted = word => /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

function command(text) {
  const code = h("code", {}, text);
  const copy = h("button", {onblur: () => copy.textContent = "Copy", onclick() {
    getSelection().selectAllChildren(code);
    if (document.execCommand("copy")) copy.textContent = "Copied";  // also where there is no https
  }}, "Copy");
  return h("div", {className: "command"}, code, copy);
}

const exporting = rest => command(`l1dist export ${quoted(data.path)} ${rest}`);

// A list that says how long it is, and grows on request. `rest` leads to what the page lacks.
function paged(items, draw, {first = 5, total = items.length, rest, into = h("div"), around = into} = {}) {
  const count = muted(), end = h("div");
  const more = h("button", {onclick() {
    const start = into.children.length;
    grow(Math.max(first, start, 20));
    Object.assign(into.children[start], {tabIndex: -1}).focus({preventScroll: true});
  }}, "Show more");
  function grow(by) {
    into.append(...items.slice(into.children.length, into.children.length + by).map(draw));
    const shown = into.children.length;
    count.textContent = total > first ? `${number(shown)} of ${number(total)}` : "";
    more.hidden = shown === items.length;
    if (more.hidden && shown < total) end.append(muted("The rest is in this table:"), exporting(rest));
  }
  grow(first);
  return h("div", {}, around, h("div", {className: "more"}, more, count), end);
}

// Headings that start with # are over numbers. On a phone, each cell shows its own heading.
function table(headings, items, cells, options) {
  const cell = (tag, at, content) => {
    const element = h(tag, {className: headings[at][0] === "#" ? "number" : ""}, content);
    element.dataset.heading = headings[at].replace("#", "");
    return element;
  };
  const into = h("tbody");
  const head = h("tr", {}, headings.map((text, at) => text && cell("th", at, text.replace("#", ""))));
  const line = item => h("tr", {}, cells(item).map((content, at) => headings[at] && cell("td", at, content)));
  return paged(items, line, {...options, into, around: h("table", {}, h("thead", {}, head), into)});
}
