// The model, as html.rs wrote it: its graph and functions, which node calls which, and what a node is called from outside.
//
// A picture is the nodes that are drawn together. A trail is the way to one: a list of `{ picture, caller }`, in which each
// caller is a node of the picture before.

const data = JSON.parse(byId("data").textContent);
const HANDS_ON_INPUTS = /^(Stateful|Stateless)?(PartitionedCall|If|While|Case)$/;
// `graphs` has the model's own graph, unless only functions were drawn, and then its functions.
const [graphs, pictures, functions] = [[], [], new Map()];
let mainGraph;

function readModel() {
  data.signatures.sort((a, b) => (b.name === "serving_default") - (a.name === "serving_default"));
  data.pictures.filter((picture) => picture.nodes).forEach((picture) => graphs.push(readGraph(picture)));
  mainGraph = graphs.find((graph) => !graph.isFunction);
  graphs.filter((graph) => graph.isFunction).forEach((graph) => functions.set(graph.title, graph));
  for (const node of graphs.flatMap((graph) => graph.nodes)) {
    node.calls = node.calls.map((call) => ({ ...call, graph: functions.get(call.name) })).filter((call) => call.graph);
    node.calls.forEach((call) => call.graph.callers.push(node));
  }

  if (data.signatures.length) pictures.push({ title: data.pictures[0].title, graph: mainGraph, nodes: readSignatures() });
  for (const graph of graphs) {
    graph.picture = { title: graph.title, graph, nodes: graph.nodes };
    pictures.push(graph.picture);
  }
  pictures.forEach((picture, index) => Object.assign(picture, { index, members: new Set(picture.nodes) }));
  // The signatures share functions, and a run takes the first unless it is told otherwise.
  for (const { outputs } of data.signatures) findTrails(pictures[0], neededBy(outputs.map(({ end }) => end).filter(Boolean)));
  for (const picture of pictures.filter((each, index) => index === 0 || each.graph === mainGraph)) {
    findTrails(picture, picture.nodes);
  }
}

function readGraph({ title, isFunction, nodes: rows }) {
  const graph = { title, isFunction, callers: [] };
  graph.nodes = rows.map(([parts, op, , , outputs, attrs, calls, isAttached, value], index) => ({
    ...newNode(graph, index, parts, data.texts[op]),
    outputs: new Map(outputs.map(([port, type]) => [port, data.texts[type]])),
    attrs,
    calls: calls.map(([name, role]) => ({ name: data.texts[name], role: data.texts[role] })),
    isAttached,
    value: data.values[value],
  }));
  rows.forEach(([, , inputs, controls], index) => {
    inputs.forEach(([source, port]) => connect(graph.nodes[source], graph.nodes[index], port));
    controls.forEach((source) => connect(graph.nodes[source], graph.nodes[index], null));
  });
  graph.byName = new Map(graph.nodes.map((node) => [node.name, node]));
  graph.args = graph.nodes.filter((node) => node.op === "_Arg");
  graph.results = graph.nodes.filter((node) => node.op === "_Retval");
  [graph.args, graph.results].forEach((ports) => ports.forEach((node, position) => (node.position = position)));
  return graph;
}

function newNode(graph, index, parts, op) {
  const name = parts.join("/");
  return { graph, index, parts, name, op, outputs: new Map(), attrs: [], calls: [], inputs: [], uses: [], keys: [] };
}

// A control edge has no port.
function connect(from, to, port) {
  const edge = { from, to, port };
  to.inputs.push(edge);
  from.uses.push(edge);
}

// Gives each signature's entries their nodes, with one of its own for each output. Returns what the signatures need.
function readSignatures() {
  const [ends, inputs] = [new Map(), []];
  for (const signature of data.signatures) {
    for (const entry of [...signature.inputs, ...signature.outputs]) entry.node = mainGraph.nodes[entry.node];
    for (const input of signature.inputs.filter((entry) => entry.node)) {
      if (!input.node.keys.includes(input.key)) input.node.keys.push(input.key);
      inputs.push(input.node);
    }
    for (const output of signature.outputs.filter((entry) => entry.node)) {
      // Signatures often differ only in their names.
      const id = `${output.node.index}:${output.port} ${output.key}`;
      if (!ends.has(id)) {
        const end = newNode(mainGraph, mainGraph.nodes.length + ends.size, [output.key], "output");
        connect(output.node, end, output.port);
        ends.set(id, Object.assign(end, { signatures: [], keys: [output.key] }));
      }
      output.end = ends.get(id);
      output.end.signatures.push(signature.name);
    }
  }
  return neededBy([...ends.values(), ...inputs]);
}

function neededBy(nodes) {
  const needed = new Set(nodes);
  for (const node of needed) node.inputs.forEach((edge) => needed.add(edge.from));
  return [...needed].sort((a, b) => a.index - b.index);
}

// Gives each function that some nodes of a picture lead to, and that has none yet, the shortest trail from there.
function findTrails(start, nodes) {
  start.first ??= { picture: start };
  const reached = [start];
  for (const picture of reached) {
    for (const caller of picture === start ? nodes : picture.nodes) {
      for (const { graph } of caller.calls.filter((call) => !call.graph.picture.first)) {
        graph.picture.first = { picture: graph.picture, caller, before: picture.first };
        reached.push(graph.picture);
      }
    }
  }
}

function trailTo(picture) {
  const steps = [];
  for (let step = picture.first ?? { picture }; step; step = step.before) steps.push(step);
  return steps.reverse();
}

function pictureOf(node) {
  return pictures[0].members.has(node) ? pictures[0] : node.graph.picture;
}

// What `--fetch` calls a node of a trail's last picture, or nothing if the trail does not start in the model's graph.
function fullName(node, trail) {
  if (trail[0].picture.graph.isFunction) return undefined;
  const { caller } = trail.at(-1);
  // A loop's body hides what has the same name in its condition.
  const [first, second] = caller?.calls ?? [];
  const isHidden = second?.role === "cond" && second.graph === node.graph && first.graph.byName.has(node.name);
  return [...(isHidden ? [node.graph.title] : trail.slice(1).map((step) => step.caller.name)), node.name].join("/");
}

// The nodes that a full name passes through, outermost first, as far as the model has them.
function nodesAlong(name) {
  const found = [];
  let [within, rest] = [mainGraph ? [mainGraph] : [], name];
  const named = (part) => within.map((graph) => graph.byName.get(part)).find(Boolean);
  for (;;) {
    if (named(rest)) return { nodes: [...found, named(rest)], isWhole: true };
    const cut = [...rest.matchAll(/\//g)].findLast(({ index }) => named(rest.slice(0, index)));
    if (!cut) return { nodes: found, isWhole: false };
    found.push(named(rest.slice(0, cut.index)));
    [within, rest] = [found.at(-1).calls.map((call) => call.graph), rest.slice(cut.index + 1)];
  }
}

// The edge by which `caller` gives a function's argument its value. A branch's selector comes before those.
function edgeTo(arg, caller) {
  if (!HANDS_ON_INPUTS.test(caller.op) && !functions.has(caller.op)) return undefined;
  const edges = caller.inputs.filter((edge) => edge.port !== null);
  return edges[edges.length - arg.graph.args.length + arg.position];
}

// The constant or variable that a node of a trail's last picture is, reads or hands on, if there is one.
function storedBehind(start, trail) {
  let [node, depth] = [start, trail.length - 1];
  for (const seen = new Set(); node && !seen.has(node); ) {
    seen.add(node);
    if (/^(Const|VarHandleOp|Variable|VariableV2)$/.test(node.op)) return node;
    if (node.op === "_Arg") {
      const { caller } = trail[depth--];
      // Of a loop's arguments, only a handle is sure to be the same in every iteration.
      const mayChange = caller?.op.endsWith("While") && !node.outputs.get(0)?.startsWith("resource");
      node = caller && !mayChange ? edgeTo(node, caller)?.from : undefined;
    } else {
      node = /^(Identity|ReadVariableOp)$/.test(node.op) ? node.inputs[0]?.from : undefined;
    }
  }
  return undefined;
}

// Each op with its nodes, commonest first.
function byOp(nodes) {
  const real = nodes.filter((node) => !node.signatures);
  return [...Map.groupBy(real, (node) => node.op)].sort((a, b) => b[1].length - a[1].length);
}
