// Filling in the page's sections.

// Return the arguments of the export that has the whole of a list of rows.
function listExport(name) {
  if (name === "unlike" || name === "unsure") return "labels.csv";
  const words = [`${name}.csv --table ${name}`];
  if (name === "next") words.push(`--rows ${data.lists.next.total}`);
  if (data.job === "label") words.push("--for-review");
  return words.join(" ");
}

function drawLists() {
  for (const place of document.querySelectorAll("[data-list]")) {
    const name = place.dataset.list;
    place.append(paged(lists[name], card, {total: data.lists[name].total, rest: listExport(name)}));
  }
}

function drawSources() {
  const cells = ({source, labels, reliability}) => [h("bdi", {}, source), number(labels), percent(reliability)];
  $("sources").append(table(["Source", "#Labels", "#Reliability"], records(data.sources, "source"), cells, {first: 10}));
}

if (data.next) startForm();
for (const place of document.querySelectorAll("[data-export]")) place.append(exporting(place.dataset.export));
drawLists();
drawLegend();
drawClassTable();
startLevels();
if ($("counts")) drawTrueSizes();
if ($("confusions")) drawConfusions();
if ($("change")) drawChanges();
if ($("sources")) drawSources();
if (data.plot) map = await RowMap.start().catch(reportError);
onNamesChanged(() => {
  renameLabels();
  map?.rename();
});
startTrail();
startSearch();
document.body.dataset.ready = "";
