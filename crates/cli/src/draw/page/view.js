// The picture on the screen: folding, selection, zoom, and keeping all of those while the reader is elsewhere.

const [MOST_UNFOLDED_ITEMS, ENOUGH_ITEMS] = [4000, 12];
// Text of this scale can still be read.
const LEAST_OPENING_SCALE = 0.9;
const view = byId("view");
// The picture and its tree of items, the links on the screen, and the item or hidden node that the panel tells of.
let picture, root, links, selected;
let scale = 1;

// Shows a picture as it was left. It may be the one that is shown, with other nodes hidden.
function showPicture(next) {
  if (picture) {
    picture.state = viewState();
    picture.nodes.forEach((node) => (node.item = undefined));
  }
  picture = next;
  root = buildScopes(picture.nodes.filter((node) => byId("constants").checked || !node.isAttached));
  if (picture.state) restoreView(picture.state);
  else foldAll();
}

// Unlike an item, this is the same whichever nodes are hidden.
function keyOf(item) {
  return item.node ?? item.name;
}

function allItems(scope = root) {
  return scope.children.flatMap((item) => (item.children ? [item, ...allItems(item)] : [item]));
}

function shownItems(scope = root) {
  return scope.children.flatMap((item) => (item.isOpen ? shownItems(item) : [item]));
}

// The top middle of an item, from the top left of the view.
function onScreen(item) {
  const [{ x, y }, canvas, frame] = [positionOf(item), byId("canvas").getBoundingClientRect(), view.getBoundingClientRect()];
  return [canvas.left - frame.left + (x + item.w / 2) * scale, canvas.top - frame.top + y * scale];
}

function scrollItemTo(item, [x, y]) {
  const now = onScreen(item);
  view.scrollBy(now[0] - x, now[1] - y);
}

function positionOf(item) {
  const outer = item.parent && positionOf(item.parent);
  return outer ? { x: outer.x + item.x, y: outer.y + item.y } : { x: 0, y: 0 };
}

// The item that the reader is likely looking at: the selected one if it is in sight, or else the one in the middle.
function focalItem(items) {
  const offCentre = (item) => {
    const [x, y] = onScreen(item);
    return Math.max(Math.abs(x / view.clientWidth - 0.5), Math.abs(y / view.clientHeight - 0.5));
  };
  if (items.includes(selected) && offCentre(selected) < 0.5) return selected;
  const distances = new Map(items.map((item) => [item, offCentre(item)]));
  return items.reduce((best, item) => (distances.get(item) < distances.get(best) ? item : best), items[0]);
}

function viewState() {
  const shown = shownItems();
  const focus = focalItem(shown.filter((item) => !nodesOf(item).every((node) => node.isAttached)));
  return {
    shown: new Set(shown.map(keyOf)),
    open: new Set(allItems().filter((item) => item.isOpen).map(keyOf)),
    selected: selected && keyOf(selected),
    scale,
    focus: focus && { key: keyOf(focus), node: nodesOf(focus).find((node) => !node.isAttached), at: onScreen(focus) },
  };
}

function restoreView(state) {
  const items = new Map(allItems().map((item) => [keyOf(item), item]));
  items.forEach((item, key) => {
    item.isOpen ||= state.open.has(key);
    // A scope of one node and its constants exists only while those are shown.
    if (state.shown.has(key)) unfoldAround(item);
  });
  selected = items.get(state.selected) ?? (state.selected?.graph ? { node: state.selected } : undefined);
  scale = state.scale;
  redraw();
  if (!state.focus) return;
  const same = items.get(state.focus.key);
  scrollItemTo(same?.element ? same : state.focus.node.shownAs, state.focus.at);
}

function unfoldAround(item) {
  for (let scope = item.parent; scope; scope = scope.parent) scope.isOpen = true;
}

// Leaves open only what it takes to show more than a few boxes between the inputs and the outputs, and starts at the top.
function foldAll() {
  allItems().forEach((item) => (item.isOpen = false));
  const isWithin = (item) => !item.node?.keys.length && item.node?.position === undefined;
  for (let items; (items = shownItems().filter(isWithin)).length < ENOUGH_ITEMS; ) {
    const [largest] = items.filter((item) => item.children).sort((a, b) => nodesOf(b).length - nodesOf(a).length);
    if (!largest) break;
    largest.isOpen = true;
  }
  selected = undefined;
  redraw();
  zoomTo(Math.max(LEAST_OPENING_SCALE, Math.min(1, view.clientWidth / root.w)));
  const upper = shownItems().filter((item) => positionOf(item).y * scale < view.clientHeight);
  const middle = mean(upper, (item) => positionOf(item).x + item.w / 2, (item) => nodesOf(item).length) || 0;
  view.scrollTo(middle * scale - view.clientWidth / 2, 0);
}

function unfoldLevel() {
  const items = shownItems();
  const focus = focalItem(items);
  let room = MOST_UNFOLDED_ITEMS - items.length;
  items.filter((item) => item.children && (room -= item.children.length) >= 0).forEach((item) => (item.isOpen = true));
  redrawAround(focus ?? root);
}

function toggle(item) {
  item.isOpen = !item.isOpen;
  selected = item;
  redrawAround(item);
}

function redraw() {
  const isDrawn = (edge) => edge.from.item && (edge.port !== null || byId("controls").checked);
  routeEdges(root, nodesOf(root).flatMap((node) => node.inputs.filter(isDrawn)));
  layOut(root, measure);
  links = [];
  byId("drawing").replaceChildren();
  paintScope(root, byId("drawing"), links);
  paintHeat(shownItems());
  zoomTo(scale);
  select(selected);
}

// The top middle of `item` stays where it is on the screen.
function redrawAround(item) {
  const before = onScreen(item);
  redraw();
  scrollItemTo(item, before);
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
  for (const each of links) each.element.classList.toggle("lit", each.source === item || each.targets.has(item));
  showDetails(item);
}

// Selects a node of the picture, and unfolds and scrolls until it shows. For a hidden constant, its reader shows.
function revealHere(node) {
  let near = node;
  for (const seen = new Set(); near && !near.item && !seen.has(near); ) {
    seen.add(near);
    near = near.uses.find((edge) => picture.members.has(edge.to))?.to;
  }
  selected = node.item ?? { node };
  if (!near?.item) return select(selected);
  unfoldAround(near.item);
  scale = Math.max(scale, LEAST_OPENING_SCALE);
  redraw();
  scrollItemTo(near.item, [view.clientWidth / 2, (view.clientHeight - near.item.h * scale) / 2]);
}
