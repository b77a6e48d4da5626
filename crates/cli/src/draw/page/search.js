// Finding nodes anywhere in the model. The list stays open beside the details of the node that was chosen.

const RESULTS_AT_A_TIME = 100;
// The nodes that are listed, what they have in common, and the positions of the highlighted one and of the chosen one.
let results = { nodes: [] };

function search() {
  const text = byId("search").value.trim();
  if (!text) return closeResults();
  const lower = text.toLowerCase();
  const has = (field) => field.toLowerCase().includes(lower);
  const ends = pictures[0].nodes.filter((node) => node.signatures);
  const found = ends.filter((end) => has(end.name));
  for (const graph of graphs) {
    // A name from `bench` or from an error begins with those of the calls that lead to it.
    const callers = trailTo(graph.picture).slice(1).map((step) => `${step.caller.name}/`);
    const prefix = lower.includes("/") ? callers.join("") : "";
    const matches = (node) => has(prefix + node.name) || has(node.op) || node.keys.some(has);
    graph.nodes.filter(matches).forEach((node) => found.push(node));
  }
  const along = nodesAlong(text.replace(/:\d+$/, ""));
  const exact = along.isWhole ? along.nodes.at(-1) : undefined;
  if (exact && !found.includes(exact)) found.push(exact);

  // First comes what a signature runs, and of that what is called just so.
  const isJustSo = (node) => [node.name, node.op, node.parts.at(-1), ...node.keys].some((field) => field.toLowerCase() === lower);
  const rank = (node) => (node === exact ? -1 : 4 * !isUsed(node) + 2 * !isJustSo(node) + Boolean(node.isAttached));
  const ranked = [...Map.groupBy(found, rank)].sort((a, b) => a[0] - b[0]).flatMap(([, nodes]) => nodes);
  showResults({ nodes: ranked, title: `${ranked.length} found` });
}

// Whether the first picture has the node, or leads to its function.
function isUsed(node) {
  return pictures[0].members.has(node) || (node.graph.isFunction && trailTo(node.graph.picture)[0].picture === pictures[0]);
}

// Lists exactly these nodes, which the keys then go through as they do a search's.
function listNodes(title, nodes) {
  byId("search").value = "";
  showResults({ nodes, title: `${nodes.length} found: ${title}` });
  byId("results").focus();
}

function endSearch() {
  byId("search").value = "";
  closeResults();
}

function closeResults() {
  results = { nodes: [] };
  byId("results").hidden = true;
  byId("search").ariaExpanded = "false";
}

function showResults(next) {
  results = { ...next, active: 0, chosen: undefined };
  byId("found").textContent = next.title;
  byId("list").replaceChildren();
  byId("results").hidden = false;
  byId("search").ariaExpanded = "true";
  highlight(0);
}

function resultRow(node, position) {
  const what = node.value ? `${node.op} ${node.value.type}` : node.op;
  const kind = node.signatures ? `output of ${node.signatures.join(", ")}` : what;
  const name = classed("name", "span", ...breakable(node.name));
  const made = row(name, node.graph.isFunction ? `${kind} in ${node.graph.title}` : kind);
  return Object.assign(made, { id: `result-${position}`, role: "option", onclick: () => choose(position), position });
}

// The list holds a stretch of the results, which grows at its end and is replaced after a jump.
function listFrom(start) {
  const rows = results.nodes.slice(start, start + RESULTS_AT_A_TIME).map((node, offset) => resultRow(node, start + offset));
  byId("list").append(...rows);
}

function listMoreIfNeeded() {
  const list = byId("list");
  if (list.lastChild && list.scrollTop + 2 * list.clientHeight > list.scrollHeight) listFrom(list.lastChild.position + 1);
}

function highlight(position) {
  if (!results.nodes.length) return;
  byId(`result-${results.active}`)?.removeAttribute("aria-selected");
  results.active = (position + results.nodes.length) % results.nodes.length;
  const id = `result-${results.active}`;
  if (!byId(id)) {
    byId("list").replaceChildren();
    listFrom(results.active - (results.active % RESULTS_AT_A_TIME));
  }
  byId(id).ariaSelected = "true";
  byId(id).scrollIntoView({ block: "nearest" });
  byId("search").setAttribute("aria-activedescendant", id);
}

function choose(position) {
  if (!results.nodes.length) return;
  highlight(position);
  results.chosen = results.active;
  reveal(results.nodes[results.active]);
}

// The arrows move through the list. Enter goes to the highlighted node, or on from there: back, with Shift.
function onSearchKey(event) {
  const onward = results.chosen === results.active ? (event.shiftKey ? -1 : 1) : 0;
  const action = {
    ArrowDown: () => highlight(results.active + 1),
    ArrowUp: () => highlight(results.active - 1),
    Enter: () => choose(results.active + onward),
    Escape: endSearch,
  }[event.key];
  if (!action || event.isComposing || event.target.tagName === "BUTTON") return;
  event.preventDefault();
  action();
}
