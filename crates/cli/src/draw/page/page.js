// Where in the model the reader is, and what the mouse and the keys do.

// The way to the picture that is shown.
let trail;

// As in `#0/12:3`: a picture, and then for each step the caller's position and the function's picture.
function hashOf(steps) {
  return `#${steps.map((step) => (step.caller ? `${step.caller.index}:` : "") + step.picture.index).join("/")}`;
}

function trailIn(hash) {
  const [first, ...rest] = hash.slice(1).split("/");
  const steps = trailTo(pictures[Number(first)] ?? pictures[0]);
  for (const [position, index] of rest.map((step) => step.split(":").map(Number))) {
    const caller = steps.at(-1).picture.graph.nodes[position];
    if (!caller?.calls.some((call) => call.graph.picture === pictures[index])) break;
    steps.push({ picture: pictures[index], caller });
  }
  return steps;
}

function follow(steps) {
  trail = steps;
  showTrail();
  byId("pictures").selectedIndex = steps.at(-1).picture.index;
  showPicture(steps.at(-1).picture);
}

// Follows a trail, so that the browser's Back leads here again.
function go(steps) {
  if (hashOf(steps) === hashOf(trail)) return;
  follow(steps);
  location.hash = hashOf(steps);
}

function showTrail() {
  const crumbs = trail.map(({ picture: { title, graph }, caller }, depth) => {
    const role = caller?.calls.length > 1 ? ` (${caller.calls.find((call) => call.graph === graph).role})` : "";
    const text = caller ? caller.name + role : title;
    const isLast = depth === trail.length - 1;
    const crumb = isLast ? element("span", text) : link(text, () => go(trail.slice(0, depth + 1)));
    return element("li", Object.assign(crumb, { title, ariaCurrent: isLast ? "location" : null }));
  });
  byId("trail").replaceChildren(element("ol", ...crumbs));
  byId("trail").scrollLeft = byId("trail").scrollWidth;
}

function openCall(caller, graph) {
  go([...trail, { picture: graph.picture, caller }]);
}

// Shows a node of any picture. One on the trail is reached by going back along it.
function reveal(node) {
  const depth = trail.findLastIndex((step) => step.picture.members.has(node));
  go(depth < 0 ? trailTo(pictureOf(node)) : trail.slice(0, depth + 1));
  revealHere(node);
}

// Shows the last of some nodes, each of which calls the function of the next.
function revealAlong(nodes) {
  const steps = nodes.slice(1).map((node, index) => ({ picture: node.graph.picture, caller: nodes[index] }));
  go([...trailTo(pictureOf(nodes[0])), ...steps]);
  revealHere(nodes.at(-1));
}

function listenToView() {
  const itemAt = (event) => event.target.closest(".item")?.item;
  let dragged = 0;
  view.onpointerdown = () => (dragged = 0);
  view.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.hypot(event.movementX, event.movementY);
    view.scrollBy(-event.movementX, -event.movementY);
  };
  view.onclick = (event) => {
    if (dragged > 4 || event.detail > 1) return;
    if (event.target.closest(".toggle")) toggle(itemAt(event));
    else select(itemAt(event));
  };
  view.ondblclick = (event) => {
    const item = itemAt(event);
    if (item?.children && !event.target.closest(".toggle")) toggle(item);
    else if (item?.node?.calls.length) openCall(item.node, item.node.calls[0].graph);
  };
  const zoomByWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomTo(scale * Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 150), event.clientX, event.clientY);
  };
  view.addEventListener("wheel", zoomByWheel, { passive: false });
}

function listenToControls() {
  window.onhashchange = () => {
    const steps = trailIn(location.hash);
    if (hashOf(steps) !== hashOf(trail)) follow(steps);
  };
  byId("pictures").onchange = (event) => go(trailTo(pictures[event.target.selectedIndex]));
  byId("constants").onchange = byId("controls").onchange = () => showPicture(picture);
  byId("times").onchange = () => paintHeat(shownItems());
  byId("overview").onclick = () => select(undefined);
  byId("unfold").onclick = unfoldLevel;
  byId("fold").onclick = foldAll;
  byId("smaller").onclick = () => zoomTo(scale / 1.4);
  byId("larger").onclick = () => zoomTo(scale * 1.4);
  byId("fit").onclick = () => zoomTo(fittingScale());

  byId("search").oninput = search;
  byId("search").onkeydown = byId("results").onkeydown = onSearchKey;
  byId("list").onscroll = listMoreIfNeeded;
  byId("close").onclick = endSearch;
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  };
}

readModel();
readFindings();
listenToView();
listenToControls();
document.title = byId("title").textContent = data.title;
pictures.forEach(({ title }) => byId("pictures").append(new Option(title)));
byId("pictures").hidden = byId("trail").hidden = pictures.length === 1;
byId("times").parentElement.hidden = !timedNodes.length;
follow(trailIn(location.hash));
