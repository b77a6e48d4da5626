// The side panel: the details of what is selected, or else an overview.

const SLOWEST_SHOWN = 12;

function showDetails(item) {
  byId("panel").replaceChildren(...(!item ? overview() : item.node ? nodeDetails(item.node) : scopeDetails(item)));
  byId("panel").scrollTop = 0;
}

// `[*]` is easily misread.
function typeInWords(type) {
  return type?.replace("[*]", ", rank unknown").replace("[]", " scalar");
}

function nodeLink(node, text = node.name) {
  return link(text, () => reveal(node));
}

function nodeRow(node, detail = node.op) {
  return row(nodeLink(node), detail);
}

function opRows(title, nodes) {
  return section(title, byOp(nodes), ([op, those]) => row(link(`${those.length} × ${op}`, () => listNodes(op, those))));
}

function inputRow({ from, port }) {
  if (port === null) return nodeRow(from, "control edge");
  const stored = storedBehind(from, trail);
  const type = `${port ? `output ${port}: ` : ""}${typeInWords(from.outputs.get(port))}`;
  const origin = stored && stored !== from && stored.op !== "Const" && classed("origin", "div", "variable ", nodeLink(stored));
  return row(nodeLink(from), stored?.value ? briefValue(stored.value) : type, origin);
}

function nodeDetails(node) {
  if (node.signatures) return outputDetails(node);
  const usePort = ({ port }) => (port === null ? ", control edge" : port ? `, reads output ${port}` : "");
  const name = node.graph.isFunction ? fullName(node, trail) : undefined;
  const call = ({ name: title, role, graph }) => row(link(title, () => openCall(node, graph)), role === "f" ? "" : role);
  return [
    element("h2", ...breakable(node.name)),
    element("p", node.op, node.keys.length ? `, the input ${node.keys.join(", ")}` : ""),
    ...(name ? [classed("fetch", "p", "Feed or fetch it as ", element("code", ...breakable(name)))] : []),
    ...findingDetails([node]),
    ...storedDetails(node),
    ...section("Functions", node.calls, call),
    ...section("Inputs", node.inputs, inputRow),
    ...argumentDetails(node),
    ...section("Outputs", [...node.outputs], ([port, type]) => row(code(`${port}: ${typeInWords(type)}`))),
    ...section("Attributes", node.attrs, (attr) => row(...attr.map((text) => data.texts[text]))),
    ...section("Read by", node.uses, (edge) => nodeRow(edge.to, edge.to.op + usePort(edge))),
  ];
}

function outputDetails(end) {
  return [
    element("h2", end.name),
    element("p", `An output of the signature ${end.signatures.join(", and of ")}`),
    ...findingDetails([end]),
    ...section("Tensor", end.inputs, inputRow),
  ];
}

function storedDetails(node) {
  const stored = storedBehind(node, trail);
  if (!stored) return [];
  const isConstant = stored.op === "Const";
  const missing = isConstant ? "It is too large to expand." : "Its value is in no checkpoint that was read.";
  return [
    element("h3", stored === node ? "Value" : isConstant ? "Constant" : "Variable"),
    ...(stored === node ? [] : [classed("origin", "p", nodeLink(stored))]),
    stored.value ? valueDetails(stored.value) : element("p", missing),
  ];
}

function argumentDetails(node) {
  const { caller } = trail.at(-1);
  const edge = node.op === "_Arg" && caller && edgeTo(node, caller);
  return edge ? section("Given by", [edge.from], (from) => nodeRow(from)) : [];
}

function findingDetails(nodes) {
  const ms = sumOver(nodes, "ms");
  const own = nodes.length === 1 ? (nodes[0].marks ?? []) : [];
  const within = sumOver(nodes, "markCount") - own.length;
  return [
    ...(ms ? [classed("time", "p", code(`Takes ${timeText(ms)} of a run`))] : []),
    ...own.map((mark) => classed("mark", "div", ...mark.lines.map(code))),
    ...(within ? [classed("mark", "div", code(`${counted(within, "difference")} within`))] : []),
  ];
}

function scopeDetails(scope) {
  const inside = new Set(nodesOf(scope));
  const distinct = (edges) => [...new Map(edges.map((edge) => [`${edge.from.index} ${edge.port}`, edge])).values()];
  const inputs = nodesOf(scope).flatMap((node) => node.inputs.filter((edge) => !inside.has(edge.from)));
  const leaves = (edge) => !inside.has(edge.to) && picture.members.has(edge.to);
  return [
    element("h2", ...breakable(scope.name)),
    element("p", `A scope with ${counted(inside.size, "node")}`),
    ...findingDetails(nodesOf(scope)),
    ...section("Inputs", distinct(inputs), inputRow),
    ...section("Outputs", distinct(nodesOf(scope).flatMap((node) => node.uses.filter(leaves))), inputRow),
    ...opRows("Ops", nodesOf(scope)),
  ];
}

function overview() {
  const { graph } = picture;
  const nodes = picture.nodes.filter((node) => !node.signatures);
  const hidden = picture.nodes.length - nodesOf(root).length;
  const isOutermost = !graph.isFunction;
  const reached = isOutermost ? withCalled(nodes) : nodes;
  return [
    element("h2", isOutermost ? data.title : graph.title),
    ...(isOutermost ? [...markRows(), ...interfaceRows(), ...shortcutRows(reached), ...timeRows()] : functionRows(graph)),
    element("h3", "This picture"),
    element("p", `${counted(nodes.length, "node")}${hidden ? `; ${hidden} are constants or variables, listed as inputs` : ""}.`),
    element("p", "Click for details. Double-click a scope to fold or unfold it, or a call to see its function. " +
      "Drag or scroll to move, and hold Ctrl while scrolling to zoom."),
    ...variableRows(nodes),
    ...opRows(reached.length > nodes.length ? "Ops, with the functions that it calls" : "Ops", reached),
  ];
}

function withCalled(nodes) {
  const all = new Set(nodes);
  const called = new Set();
  for (const node of all) {
    for (const { graph } of node.calls.filter((call) => !called.has(call.graph))) {
      called.add(graph);
      graph.nodes.filter((each) => each.position === undefined).forEach((each) => all.add(each));
    }
  }
  return [...all];
}

// An export from Python hides its layers behind a few calls.
function shortcutRows(nodes) {
  const [largest] = [...Map.groupBy(nodes, (node) => node.graph)].sort((a, b) => b[1].length - a[1].length)[0] ?? [];
  if (!largest?.isFunction) return [];
  return [element("p", "Its largest part is the function ", link(largest.title, () => go(trailTo(largest.picture))), ".")];
}

function typeRow(node) {
  const [edge] = node.inputs;
  return nodeRow(node, typeInWords(node.outputs.get(0) ?? edge?.from.outputs.get(edge.port)) ?? node.op);
}

function interfaceRows() {
  if (!data.signatures.length) {
    const outputs = data.likelyOutputs.map((name) => mainGraph.byName.get(name));
    const inputs = picture.nodes.filter((node) => node.op.startsWith("Placeholder"));
    return [...section("Inputs", inputs, typeRow), ...section("Likely outputs", outputs, typeRow)];
  }
  const entry = (side) => ({ key, type, node, end }) => {
    const title = element("div", classed("side", "span", side), node ? nodeLink(end ?? node, key) : key);
    return row(title, typeInWords(type));
  };
  return data.signatures.map(({ name, inputs, outputs }) => {
    const heading = element("h3", `Signature ${name}`);
    return classed("signature", "section", heading, ...inputs.map(entry("input")), ...outputs.map(entry("output")));
  });
}

function functionRows(graph) {
  const argumentRow = (arg) => inputRow({ from: arg, port: 0 });
  const callerRow = (node) => nodeRow(node, node.graph.isFunction ? `${node.op} in ${node.graph.title}` : node.op);
  return [
    ...(graph.picture.first ? [] : [element("p", "The model's graph never calls this function.")]),
    ...section("Called by", graph.callers, callerRow),
    ...section("Arguments", graph.args, argumentRow),
    ...section("Results", graph.results, typeRow),
  ];
}

function variableRows(nodes) {
  const variables = nodes.filter((node) => /^(VarHandleOp|Variable|VariableV2)$/.test(node.op));
  const listed = link(counted(variables.length, "variable"), () => listNodes("variables", variables));
  return variables.length ? [element("p", "It has ", listed, ".")] : [];
}

function timeRows() {
  const timeRow = ({ nodes, ms }) => row(link(nodes.at(-1).name, () => revealAlong(nodes)), timeText(ms));
  return section("Slowest, each with the nodes that are fused with it", timedNodes.slice(0, SLOWEST_SHOWN), timeRow);
}

function markRows() {
  if (data.findings.marks?.length === 0) return [element("p", "diff found no difference.")];
  const markRow = ({ subject, name, nodes, lines }) => {
    if (!nodes.length) return row(`${subject} ${name}`, lines[0]);
    return row(link(subject === "result" ? `result ${name}` : nodes.at(-1).name, () => revealAlong(nodes)), lines[0]);
  };
  return section(`${counted(marks.length, "difference")}, in order`, marks, markRow);
}
