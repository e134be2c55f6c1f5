// Lists and tables that say how long they are, and grow on request.

// Return the `first` items, each made into an element by `draw`. If the page lacks some of the
// `total`, the list ends with an export, whose arguments are `rest`.
function paged(items, draw, {first = 5, total = items.length, rest, into = h("div"), around = into} = {}) {
  const count = muted();
  const end = h("div");
  const more = h("button", {}, "Show more");

  function grow(by) {
    const start = into.children.length;
    into.append(...items.slice(start, start + by).map(item => draw(item)));
    const shown = into.children.length;
    count.textContent = total > first ? `${number(shown)} of ${number(total)}` : "";
    more.hidden = shown === items.length;
    if (more.hidden && shown < total) end.append(muted("The rest is in this table:"), exporting(rest));
  }

  more.onclick = () => {
    const start = into.children.length;
    grow(Math.max(first, start, 20));
    const firstNew = into.children[start];
    firstNew.tabIndex = -1;
    firstNew.focus({preventScroll: true});
  };
  grow(first);
  return h("div", {}, around, h("div", {className: "more"}, more, count), end);
}

// Return a table with a line of `cells` for each item. Headings that start with # are over numbers,
// and a column whose heading is false is left out. On a phone, each cell shows its own heading.
function table(headings, items, cells, options) {
  function cell(tag, column, content) {
    const heading = headings[column];
    if (!heading) return null;
    const element = h(tag, {className: heading.startsWith("#") ? "number" : ""}, content);
    element.dataset.heading = heading.replace("#", "");
    return element;
  }

  const titles = headings.map(heading => heading && heading.replace("#", ""));
  const head = h("tr", {}, titles.map((title, column) => cell("th", column, title)));
  const body = h("tbody");
  const line = item => h("tr", {}, cells(item).map((content, column) => cell("td", column, content)));
  return paged(items, line, {...options, into: body, around: h("table", {}, h("thead", {}, head), body)});
}
