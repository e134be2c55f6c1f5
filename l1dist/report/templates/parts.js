// The data, and the smallest pieces of the page. Text enters the page as text nodes only.
const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);

// Return a new element. Children may be nested in arrays, and those that are false are left out.
function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

// Return columns as one object for each line of the column `by`.
function records(columns, by) {
  const names = Object.keys(columns).filter(name => Array.isArray(columns[name]));
  return columns[by].map((_, line) => {
    const record = {};
    for (const name of names) record[name] = columns[name][line];
    return record;
  });
}

const number = value => value.toLocaleString("en");
const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
const muted = (...children) => h("span", {className: "muted"}, ...children);
const linkButton = (onclick, ...children) => h("button", {className: "link", onclick}, ...children);

// Return a whole percentage, which never rounds a few rows away to none or all.
function percent(share) {
  if (share === null) return "–";
  if (share > 0 && share < 0.01) return "<1%";
  if (share > 0.99 && share < 1) return ">99%";
  return `${Math.round(100 * share)}%`;
}

// Return the start of a text, without half a character at its end.
const shorter = (text, length) => text.slice(0, length).replace(/[\ud800-\udbff]$/, "");

// Return a word as a shell needs it.
const quoted = word => /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

// Return a command with a button that copies it.
function command(text) {
  const code = h("code", {}, text);
  const copy = h("button", {}, "Copy");
  copy.onblur = () => copy.textContent = "Copy";
  copy.onclick = () => {
    getSelection().selectAllChildren(code);
    if (document.execCommand("copy")) copy.textContent = "Copied";  // also where there is no https
  };
  return h("div", {className: "command"}, code, copy);
}

const exporting = rest => command(`l1dist export ${quoted(data.path)} ${rest}`);
