// Turns laid-out items into SVG. Text from the model only ever becomes text nodes.

// What an op is coloured as. A folded scope takes the colour and op of the first kind that it holds.
const KINDS = Object.entries({
  flow: /^(Stateful|Stateless)?(PartitionedCall|If|While|Case)$|^(Ref)?(Switch|Merge|Enter|Exit|NextIteration|LoopCond)$/,
  product: PRODUCT,
  normalize: /BatchNorm|^LRN$|Softmax|^Rsqrt$/,
  reduce: /Pool|^(Mean|Sum|Max|Min|Prod|ArgMax|ArgMin|TopKV2)$/,
  activate: /^(Relu6?|LeakyRelu|Elu|Selu|Sigmoid|Tanh|Softplus|Softsign|Erf)$/,
  boundary: /^Placeholder|^_Arg$|^_Retval$|^output$/,
});
const [LONGEST_LABEL, LONGEST_PORT_LABEL, TOGGLE_SIZE] = [44, 15, 14];
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

function shortened(text) {
  const half = LONGEST_LABEL / 2;
  return text.length > LONGEST_LABEL ? `${text.slice(0, half - 1)}…${text.slice(-half)}` : text;
}

function headingWidth(scope) {
  return textWidth(shortened(scope.label), "600 12px") + TOGGLE_SIZE + 8;
}

// Sets the two lines of an item that is not open, and its kind.
function describeItem(item) {
  const { node } = item;
  const ops = node ? [node.op] : byOp(nodesOf(item)).map(([op]) => op);
  const [kind, pattern] = KINDS.find(([, each]) => ops.some((op) => each.test(op))) ?? ["plain", /./];
  item.kind = node?.calls.length ? "flow" : kind;
  if (!node) {
    const typical = ops.find((op) => pattern.test(op)) ?? "output";
    item.lines = [item.label, `${nodesOf(item).length} nodes: ${typical}${ops.length > 1 ? ", …" : ""}`];
  } else if (node.keys.length) {
    item.lines = [node.keys.join(", "), node.signatures ? outputText(node) : `input, ${node.name}`];
  } else if (node.position !== undefined) {
    // A function has many of these side by side, and their long names differ at the end.
    const name = item.label.length > LONGEST_PORT_LABEL ? `…${item.label.slice(1 - LONGEST_PORT_LABEL)}` : item.label;
    item.lines = [`${node.op === "_Arg" ? "argument" : "result"} ${node.position}`, name];
  } else {
    item.lines = [node.op, node.calls.length ? `calls ${node.calls.map((call) => call.name).join(", ")}` : item.label];
  }
  item.lines = item.lines.map(shortened);
}

function outputText({ signatures }) {
  if (data.signatures.length === 1) return "output";
  return `of ${signatures.length > 1 ? counted(signatures.length, "signature") : signatures[0]}`;
}

function measure(item) {
  if (!item.lines) describeItem(item);
  const widest = Math.max(textWidth(item.lines[0], "600 12px"), textWidth(item.lines[1], "10px"));
  [item.w, item.h] = item.node ? [Math.max(widest + 24, 64), 36] : [widest + 2 * TOGGLE_SIZE + 24, 40];
  // The type of what it gives stands beside its outgoing edges, and may reach past its right side.
  item.caption = shortened(item.types.size > 1 ? `${item.types.size} types` : ([...item.types][0] ?? ""));
  item.overhang = Math.max(0, textWidth(item.caption, "10px") - item.w / 2);
}

function shape(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.textContent = text ?? "";
  return made;
}

function pathThrough(pairs) {
  const steps = pairs.map(([[x, y], end], index) => {
    if (!index) return `M${x} ${y}L${end}`;
    const [lastX, lastY] = pairs[index - 1][1];
    // An edge that closes a loop turns round below its source and above its target.
    const turn = y === lastY ? (index === 1 ? 22 : -22) : 0;
    const middle = (lastY + y) / 2 + turn;
    const tip = index === pairs.length - 1 && y === end[1] ? "" : `L${end}`;
    return `C${lastX} ${middle} ${x} ${middle} ${x} ${y}${tip}`;
  });
  return steps.join("");
}

// Paints an open scope's inside, and adds its links to `links`. Each item and link gets an `element`.
function paintScope(scope, parent, links) {
  const paintLink = (link) => {
    const classes = { edge: true, control: link.isControl, distant: link.isDistant, arrives: link.to && !link.to.isOpen };
    const names = Object.keys(classes).filter((name) => classes[name]);
    link.element = shape(parent, "path", { class: names.join(" "), d: pathThrough(link.points) });
    links.push(link);
  };
  scope.links.forEach(paintLink);
  for (const item of scope.children) {
    const kind = item.isOpen ? "open" : item.kind;
    const group = shape(parent, "g", { class: `item ${kind}`, transform: `translate(${item.x} ${item.y})` });
    Object.assign(group, { item });
    item.element = group;
    const box = { width: item.w, height: item.h, rx: item.node ? 12 : 4 };
    // What can be opened looks like a stack.
    if (item.node ? item.node.calls.length : !item.isOpen) shape(group, "rect", { ...box, x: 3, y: 3 });
    shape(shape(group, "rect", box), "title", {}, item.name);
    if (item.isOpen) {
      paintScope(item, group, links);
      shape(group, "text", { class: "strong", x: TOGGLE_SIZE + 14, y: 18 }, shortened(item.label));
    } else {
      shape(group, "text", { class: "middle strong", x: item.w / 2, y: item.h / 2 - 2 }, item.lines[0]);
      shape(group, "text", { class: "middle small", x: item.w / 2, y: item.h / 2 + 11 }, item.lines[1]);
      shape(group, "text", { class: "type", x: item.w / 2 + 6, y: item.h + 14 }, item.caption);
    }
    if (item.children) {
      const button = shape(group, "g", { class: "toggle", transform: "translate(7 7)" });
      shape(button, "rect", { width: TOGGLE_SIZE, height: TOGGLE_SIZE, rx: 3 });
      shape(button, "path", { d: item.isOpen ? "M3 7h8" : "M3 7h8M7 3v8" });
    }
    if (!item.isOpen) paintFindings(item, group);
  }
}

function paintFindings(item, group) {
  item.ms = sumOver(nodesOf(item), "ms");
  if (item.ms) shape(group, "text", { class: "type time", x: item.w / 2 - 6, y: item.h + 14 }, percent(item.ms / totalMs));
  if (!sumOver(nodesOf(item), "markCount")) return;
  group.classList.add("marked");
  const badge = shape(group, "g", { class: "badge", transform: `translate(${item.w - 2} 2)` });
  shape(badge, "circle", { r: 8 });
  shape(badge, "path", { d: "M-4 -2h8M-4 2h8M2 -5L-2 5" });
}

// Colours the items by their time, against that of the slowest among them, in place of by their kind.
function paintHeat(items) {
  const most = items.reduce((slowest, item) => Math.max(slowest, item.ms), 0);
  byId("canvas").classList.toggle("timed", timedNodes.length > 0 && byId("times").checked);
  for (const item of items.filter((each) => each.ms)) item.element.style.setProperty("--heat", Math.sqrt(item.ms / most));
}

