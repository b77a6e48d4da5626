// The page: which picture is shown, folding, selection, zoom and the side panel.

const [MOST_ROWS, MOST_UNFOLDED_ITEMS, ENOUGH_ITEMS] = [200, 4000, 12];
const byId = (id) => document.getElementById(id);
const [view, panel] = [byId("view"), byId("panel")];
const data = JSON.parse(byId("data").textContent);
// The picture's nodes and their tree, the links on the screen, and the item or hidden node that the panel tells of.
let nodes, root, links, selected;
let scale = 1;

function showPicture() {
  const picture = data.pictures[Number(location.hash.slice(1))] ?? data.pictures[0];
  byId("pictures").selectedIndex = data.pictures.indexOf(picture);
  nodes = readNodes(picture, data.texts);
  root = buildScopes(nodes.filter((node) => byId("constants").checked || !node.isAttached));
  foldAll();
}

function shownItems(scope = root) {
  return scope.children.flatMap((item) => (item.isOpen ? shownItems(item) : [item]));
}

// Leaves open only what it takes to show more than a few boxes.
function foldAll() {
  const close = (item) => item.children?.forEach((child) => ((child.isOpen = false), close(child)));
  close(root);
  for (let items; (items = shownItems()).length < ENOUGH_ITEMS; ) {
    const [largest] = items.filter((item) => item.children).sort((a, b) => nodesOf(b).length - nodesOf(a).length);
    if (!largest) break;
    largest.isOpen = true;
  }
  selected = null;
  redraw();
  zoomTo(Math.max(0.6, Math.min(1, view.clientWidth / root.w)));
  const [top] = shownItems().sort((a, b) => positionOf(a).y - positionOf(b).y);
  view.scrollTo(top ? (positionOf(top).x + top.w / 2) * scale - view.clientWidth / 2 : 0, 0);
}

function unfoldLevel() {
  const items = shownItems();
  let room = MOST_UNFOLDED_ITEMS - items.length;
  items.filter((item) => item.children && (room -= item.children.length) >= 0).forEach((item) => (item.isOpen = true));
  const middle = (view.scrollTop + view.clientHeight / 2) / scale;
  const distance = (item) => Math.abs(positionOf(item).y - middle);
  redrawAround(items.toSorted((a, b) => distance(a) - distance(b))[0] ?? root);
}

function redraw() {
  const isDrawn = (edge) => edge.from.item && (edge.port !== null || byId("controls").checked);
  routeEdges(root, nodesOf(root).flatMap((node) => node.inputs.filter(isDrawn)));
  layOut(root, measure);
  links = [];
  byId("drawing").replaceChildren();
  paintScope(root, byId("drawing"), links);
  zoomTo(scale);
  select(selected);
}

// The top middle of `item` stays where it is on the screen.
function redrawAround(item) {
  const onScreen = () => {
    const [{ x, y }, box] = [positionOf(item), byId("canvas").getBoundingClientRect()];
    return [box.left + (x + item.w / 2) * scale, box.top + y * scale];
  };
  const before = onScreen();
  redraw();
  const after = onScreen();
  view.scrollBy(after[0] - before[0], after[1] - before[1]);
}

function positionOf(item) {
  const outer = item.parent && positionOf(item.parent);
  return outer ? { x: outer.x + item.x, y: outer.y + item.y } : { x: 0, y: 0 };
}

// The point of the screen at `x`, `y` stays where it is; by default that is the middle of the view.
function zoomTo(wanted, x = view.offsetLeft + view.clientWidth / 2, y = view.offsetTop + view.clientHeight / 2) {
  const canvas = byId("canvas");
  const [before, old] = [canvas.getBoundingClientRect(), scale];
  scale = Math.max(Math.min(wanted, 3), Math.min(fittingScale(), 0.2));
  canvas.setAttribute("viewBox", `0 0 ${root.w} ${root.h}`);
  canvas.setAttribute("width", root.w * scale);
  canvas.setAttribute("height", root.h * scale);
  const after = canvas.getBoundingClientRect();
  const drift = (side, at) => after[side] + ((at - before[side]) * scale) / old - at;
  view.scrollBy(drift("left", x), drift("top", y));
}

function fittingScale() {
  return Math.min(1, (view.offsetWidth - 20) / root.w, (view.offsetHeight - 20) / root.h);
}

function select(item) {
  selected = item;
  document.querySelector(".selected")?.classList.remove("selected");
  item?.element?.classList.add("selected");
  for (const link of links) link.element.classList.toggle("lit", link.source === item || link.targets.has(item));
  fillPanel(!item ? overview() : item.node ? nodeDetails(item.node) : scopeDetails(item));
}

// Selects a node, and unfolds and scrolls until it shows. A hidden constant only fills the panel.
function reveal(node) {
  if (!node.item) return select({ node });
  for (let scope = node.item.parent; scope; scope = scope.parent) scope.isOpen = true;
  [selected, scale] = [node.item, Math.max(scale, 0.8)];
  redraw();
  node.item.element.scrollIntoView({ block: "center", inline: "center" });
}

function element(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

function link(text, follow) {
  return Object.assign(element("a", text), { href: "", onclick: (event) => (event.preventDefault(), follow()) });
}

function row(title, detail) {
  return Object.assign(element("div", title, element("code", detail ?? "")), { className: "row" });
}

function section(title, entries, toRow) {
  const more = entries.length > MOST_ROWS ? [element("p", `and ${entries.length - MOST_ROWS} more`)] : [];
  return entries.length ? [element("h3", title), ...entries.slice(0, MOST_ROWS).map(toRow), ...more] : [];
}

function fillPanel(content) {
  panel.replaceChildren(...content);
  panel.scrollTop = 0;
}

const nodeRow = (node, detail = node.op) => row(link(node.name, () => reveal(node)), detail);
const opRows = (list) => section("Ops", countOps(list), ([op, count]) => row(link(`${count} × ${op}`, () => find(op))));

function inputRow({ from, port }) {
  if (port === null) return nodeRow(from, "control edge");
  let origin = from;
  while (origin.isAttached && origin.inputs[0]?.port === 0 && origin.inputs[0].from.index < origin.index) {
    origin = origin.inputs[0].from;
  }
  const value = origin.op === "Const" && origin.attrs.find(([name]) => data.texts[name] === "value");
  return nodeRow(from, value ? data.texts[value[1]] : `${port ? `output ${port}: ` : ""}${from.outputs.get(port)}`);
}

function openFunction(name) {
  location.hash = data.pictures.findLastIndex((picture) => picture.title === name);
}

function nodeDetails(node) {
  const usePort = ({ port }) => (port === null ? ", control edge" : port ? `, reads output ${port}` : "");
  return [
    element("h2", node.name),
    element("p", node.op),
    ...section("Functions", node.calls, (name) => row(link(name, () => openFunction(name)))),
    ...section("Inputs", node.inputs, inputRow),
    ...section("Outputs", [...node.outputs], ([port, type]) => row(`${port}: ${type}`)),
    ...section("Attributes", node.attrs, (attr) => row(...attr.map((text) => data.texts[text]))),
    ...section("Read by", node.uses, (edge) => nodeRow(edge.to, edge.to.op + usePort(edge))),
  ];
}

function scopeDetails(scope) {
  const inside = new Set(nodesOf(scope));
  const distinct = (edges) => [...new Map(edges.map((edge) => [`${edge.from.index} ${edge.port}`, edge])).values()];
  const inputs = nodesOf(scope).flatMap((node) => node.inputs.filter((edge) => !inside.has(edge.from)));
  const outputs = nodesOf(scope).flatMap((node) => node.uses.filter((edge) => !inside.has(edge.to)));
  return [
    element("h2", scope.name),
    element("p", `A scope with ${inside.size} nodes`),
    ...section("Inputs", distinct(inputs), inputRow),
    ...section("Outputs", distinct(outputs), inputRow),
    ...opRows(nodesOf(scope)),
  ];
}

function overview() {
  const hidden = nodes.length - nodesOf(root).length;
  const ends = (isEnd) => nodes.filter((node) => isEnd(node) && !node.isAttached);
  const typeRow = (node) => nodeRow(node, (node.outputs.size ? node : node.inputs[0]?.from)?.outputs.get(0) ?? node.op);
  return [
    element("h2", byId("pictures").selectedOptions[0].text),
    element("p", `${nodes.length} nodes${hidden ? `; ${hidden} are constants or variables, listed as inputs` : ""}.`),
    element("p", "Click for details. Double-click a scope to fold or unfold it, or a call to see its function. " +
      "Drag or scroll to move, and hold Ctrl while scrolling to zoom."),
    ...section("Inputs", ends((node) => /^Placeholder|^_Arg$/.test(node.op)), typeRow),
    ...section("Read by nothing", ends((node) => !node.uses.length && node.inputs.length), typeRow),
    ...opRows(nodes),
  ];
}

function find(text) {
  byId("search").value = text;
  if (!text) return select(selected);
  const lower = text.toLowerCase();
  const found = nodes.filter((node) => node.name.toLowerCase().includes(lower) || node.op.toLowerCase() === lower);
  found.sort((a, b) => a.isAttached - b.isAttached);
  fillPanel([element("h2", `${found.length} found`), ...section("Nodes", found, (node) => nodeRow(node))]);
}

function toggle(item) {
  item.isOpen = !item.isOpen;
  selected = item;
  redrawAround(item);
}

let dragged = 0;
const itemAt = (event) => event.target.closest(".item")?.item;
view.onpointerdown = () => (dragged = 0);
view.onpointermove = (event) => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.hypot(event.movementX, event.movementY);
  view.scrollBy(-event.movementX, -event.movementY);
};
view.onclick = (event) => {
  if (dragged > 4 || event.detail > 1) return;
  event.target.closest(".toggle") ? toggle(itemAt(event)) : select(itemAt(event));
};
view.ondblclick = (event) => {
  const item = itemAt(event);
  if (item?.children && !event.target.closest(".toggle")) toggle(item);
  else if (item?.node?.calls.length) openFunction(item.node.calls[0]);
};
view.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoomTo(scale * Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 150), event.clientX, event.clientY);
}, { passive: false });

byId("pictures").onchange = (event) => (location.hash = event.target.selectedIndex);
byId("search").oninput = (event) => find(event.target.value);
byId("constants").onchange = window.onhashchange = showPicture;
byId("controls").onchange = redraw;
byId("unfold").onclick = unfoldLevel;
byId("fold").onclick = foldAll;
byId("smaller").onclick = () => zoomTo(scale / 1.4);
byId("larger").onclick = () => zoomTo(scale * 1.4);
byId("fit").onclick = () => zoomTo(fittingScale());

document.title = byId("title").textContent = data.title;
data.pictures.forEach((picture) => byId("pictures").append(new Option(picture.title)));
byId("pictures").hidden = data.pictures.length === 1;
showPicture();
