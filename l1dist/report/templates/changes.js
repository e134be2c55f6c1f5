// What has changed since the previous result. All of it speaks of the result's own level.

function topicName({came, code, is_novel_group}) {
  if (is_novel_group) return h("a", {href: "#novel"}, `novel group ${code}`);
  if (!came) return data.names ? label(code, null) : `the former cluster ${code}`;
  return linkButton(event => visitOwnClass(code, event.currentTarget), label(code, null));
}

function visitOwnClass(code, origin) {
  showLevel(null);
  visitClass(code, origin);
}

function drawTopics() {
  const {topics} = data.news;
  const headings = [
    "Topic", "Change", "#Rows",
    topics.some(({shared}) => shared !== null) && "#In both results",
    topics.some(({keywords}) => keywords.length) && "Keywords",
    topics.some(({example}) => example) && "Example",
  ];
  const cells = topic => [
    topicName(topic), topic.came ? "came" : "went", number(topic.size),
    topic.shared === null ? "–" : number(topic.shared), topic.keywords.join(", "), h("bdi", {}, topic.example),
  ];
  $("topics").append(table(headings, topics, cells));
}

function drawSizeChanges() {
  const resized = [];
  for (let code = 0; code < Math.max(data.before.length, data.sizes.length); code++) {
    const before = data.before[code] ?? 0;
    const now = data.sizes[code] ?? 0;
    if (before !== now) resized.push({code, before, now, by: Math.abs(now - before)});
  }
  if (!resized.length) return $("sizes").append(muted("All are as before."));
  resized.sort((a, b) => b.by - a.by);
  const cells = ({code, before, now, by}) => [label(code, null), number(before), number(now), (now > before ? "+" : "−") + number(by)];
  $("sizes").append(table([data.names ? "Class" : "Cluster", "#Before", "#Now", "#Change"], resized, cells));
}

function drawChanges() {
  drawSizeChanges();
  if ($("topics")) drawTopics();
  const move = ([from, to, count]) => [label(from, null), label(to, null), number(count)];
  $("moves")?.append(table(["From", "To", "#Rows"], data.moves, move));
  for (const link of document.querySelectorAll("[data-visit]")) {
    link.onclick = event => {
      event.preventDefault();
      visitOwnClass(Number(link.dataset.visit), link);
    };
  }
}
