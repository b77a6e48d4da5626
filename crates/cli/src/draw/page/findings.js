// What `bench` and `diff` found. A node's `ms` and `markCount` include those of the functions that it calls.

// The nodes with a time of their own, slowest first, and the marks in the order in which `diff` listed them.
const [timedNodes, marks] = [[], []];
let totalMs = 0;

function readFindings() {
  for (const [name, ms] of data.findings.times ?? []) {
    const { nodes } = nodesAlong(name);
    nodes.forEach((node) => (node.ms = (node.ms ?? 0) + ms));
    if (nodes.length) timedNodes.push({ nodes, ms });
    totalMs += ms;
  }
  timedNodes.sort((a, b) => b.ms - a.ms);

  for (const mark of data.findings.marks ?? []) {
    mark.nodes = nodesMarkedBy(mark);
    mark.nodes.forEach((node) => (node.markCount = (node.markCount ?? 0) + 1));
    if (mark.nodes.length) (mark.nodes.at(-1).marks ??= []).push(mark);
    marks.push(mark);
  }
}

// The marked node, after those that call it. None if the model lacks it, as it does a node that the other one added.
function nodesMarkedBy({ subject, name, function: within }) {
  if (subject === "node") {
    const node = (within === null ? mainGraph : functions.get(within))?.byName.get(name);
    return node ? [...trailTo(pictureOf(node)).slice(1).map((step) => step.caller), node] : [];
  }
  const output = data.signatures.flatMap((signature) => signature.outputs).find(({ key }) => key === name);
  if (subject === "result" && output?.end) return [output.end];
  return subject === "result" || subject === "tensor" ? nodesAlong(name.replace(/:\d+$/, "")).nodes : [];
}

function sumOver(nodes, field) {
  return nodes.reduce((sum, node) => sum + (node[field] ?? 0), 0);
}

function timeText(ms) {
  return `${ms < 0.001 ? "<0.001" : Number(ms.toPrecision(3))} ms, ${percent(ms / totalMs || 0)}`;
}
