// What `bench` and `diff` found. A node's `ms` and `markCount` include those of the functions that it calls.

const PRODUCT = /Conv[23]D|^Conv$|DepthwiseConv|MatMul|Einsum|LSTM|GRU|RNN/;
const MOST_FUSED = 64;
// The nodes with a time of their own, slowest first, and the marks in the order in which `diff` listed them.
const [timedNodes, marks] = [[], []];
let totalMs = 0;

function readFindings() {
  const times = (data.findings.times ?? []).map(([name, ms, isProduct]) => ({ ...nodesAlong(name), ms, isProduct }));
  const kernels = new Set(times.map(({ nodes }) => nodes.at(-1)));
  for (const { nodes, ms, isProduct } of times) {
    totalMs += ms;
    if (!nodes.length) continue;
    if (isProduct) nodes.push(productFusedInto(nodes.pop(), kernels));
    nodes.forEach((node) => (node.ms = (node.ms ?? 0) + ms));
    timedNodes.push({ nodes, ms });
  }
  timedNodes.sort((a, b) => b.ms - a.ms);

  for (const mark of data.findings.marks ?? []) {
    mark.nodes = nodesMarkedBy(mark);
    mark.nodes.forEach((node) => (node.markCount = (node.markCount ?? 0) + 1));
    if (mark.nodes.length) (mark.nodes.at(-1).marks ??= []).push(mark);
    marks.push(mark);
  }
}

// A fused kernel has the name of its last node, such as a Relu, but its time is that of the convolution before.
function productFusedInto(last, kernels) {
  const fused = new Set(last.calls.length ? [] : [last]);
  for (const node of fused) {
    if (PRODUCT.test(node.op)) return node;
    if (fused.size > MOST_FUSED) break;
    const sources = node.inputs.filter(({ from, port }) => port !== null && !from.isAttached && !kernels.has(from));
    sources.forEach(({ from }) => fused.add(from));
  }
  return last;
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
