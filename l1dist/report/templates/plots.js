// The plots of the classes' true sizes and of the confusions. Each has a line for each item, with its
// name and figures as text, so that it stays readable with any number of classes and on a phone.
const PLOT_LINES = 15;

// Return a round number that is at least `value`, and whose half is a whole number.
function axisEnd(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const ends = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map(step => Math.round(step * power));
  return ends.find(end => end >= value && end % 2 === 0);
}

// Return a mark that reaches from one value to another, on an axis from 0 to `end`.
function plotMark(className, end, from, to = from) {
  const style = `left:${100 * from / end}%`;
  return h("i", {className, style: to === from ? style : `${style};width:${100 * (to - from) / end}%`});
}

function plotLine(name, marks, figures) {
  return h("div", {className: "line"},
    h("div", {}, name), h("div", {className: "track", ariaHidden: true}, marks), h("div", {className: "figures"}, figures));
}

function plotAxis(end, heading) {
  const ticks = [0, end / 2, end].map(value => h("span", {}, number(value)));
  return h("div", {className: "line scale"},
    h("div"), h("div", {className: "ticks", ariaHidden: true}, ticks), h("div", {className: "figures"}, heading));
}

function drawTrueSizes() {
  const isMiscounted = ({size, low, high}) => size < low || size > high;
  const classes = records(data.classes, "code");
  classes.sort((a, b) => isMiscounted(b) - isMiscounted(a) || b.estimate - a.estimate);
  const end = axisEnd(classes.reduce((most, {size, high}) => Math.max(most, size, high), 0));

  function line(each) {
    const marks = [
      plotMark("bar", end, 0, each.size),
      plotMark("interval", end, each.low, each.high),
      plotMark("estimate", end, each.estimate),
    ];
    const given = h("span", {className: "muted"}, `${number(each.size)} → `);
    const element = plotLine(classLink(each.code), marks, [given, trueSize(each)]);
    element.classList.toggle("miscounted", isMiscounted(each));
    return element;
  }

  const options = {first: PLOT_LINES, total: data.classes.total, rest: classesExport()};
  $("counts").append(plotAxis(end, "run → true (95%)"), paged(classes, line, options));
}

function drawConfusions() {
  const {names, total} = data.confusions;
  const pairs = records(data.confusions.pairs, "count");
  if (!pairs.length) return;
  const end = axisEnd(pairs[0].count);

  function side(code) {
    const isOnlyInAudit = code >= data.names.length;
    if (isOnlyInAudit) return [breakable(names[code]), muted(" (no class of this run)")];
    return code < 0 ? muted("unknown") : classLink(code);
  }

  function pairName(truth, answer) {
    if (data.several && answer < 0) return [side(truth), muted(" was missed")];
    if (data.several && truth < 0) return [side(answer), muted(" was added")];
    return [side(truth), " ", h("span", {className: "taken"}, muted("→\u00a0"), side(answer))];
  }

  function line({truth, answer, count, of}) {
    const name = pairName(truth, answer);
    return plotLine(name, plotMark("bar", end, 0, count), [number(count), of > 0 && muted(` of ${number(of)}`)]);
  }

  const options = {first: PLOT_LINES, total, rest: "confusion.csv --table confusion"};
  $("confusions").append(plotAxis(end, "rows"), paged(pairs, line, options));
}
