// Lays out an open scope in layers, top to bottom, after Sugiyama: rank, order, place.
//
// It works on vertices: one for each child, one for each place where edges cross the scope's border, and a waypoint
// for each layer that an edge passes.

const [MARGIN, HEADING, ITEM_GAP, EDGE_GAP, LAYER_GAP] = [14, 28, 22, 9, 30];
// Beyond this many in one scope, the longest edges are drawn straight, behind the items.
const MOST_WAYPOINTS = 6000;

// Sets the scope's size, `entries` and `exits`, its children's positions, and each link's `points`.
// `measure` sets the size of an item that is not open.
function layOut(scope, measure) {
  scope.children.forEach((child) => (child.isOpen ? layOut(child, measure) : measure(child)));
  const newVertex = (item) => ({ item, w: item?.w ?? 0, h: item?.h ?? 0, above: [], below: [], before: [], after: [] });
  const vertices = new Map(scope.children.map((child) => [child, newVertex(child)]));
  const [entries, exits] = [new Map(), new Map()];
  const crossing = (border, source) => border.get(source) ?? border.set(source, newVertex()).get(source);
  const arcs = [...scope.links.values()].map((link) => ({
    link,
    from: vertices.get(link.from) ?? crossing(entries, link.source),
    to: vertices.get(link.to) ?? crossing(exits, link.source),
    // Where the edge meets each end, from that end's middle.
    fromOffset: link.from?.isOpen ? link.from.exits.get(link.source) - link.from.w / 2 : 0,
    toOffset: link.to?.isOpen ? link.to.entries.get(link.source) - link.to.w / 2 : 0,
  }));

  const inner = arcs.filter((arc) => arc.from.item && arc.to.item && !arc.link.closesLoop);
  const lastRank = rank([...vertices.values()], inner) + 1;
  entries.forEach((vertex) => (vertex.rank = 0));
  exits.forEach((vertex) => (vertex.rank = lastRank));
  const all = [...entries.values(), ...vertices.values(), ...exits.values(), ...addWaypoints(arcs, newVertex)];
  const layers = order(all, lastRank);
  const width = place(layers);

  scope.w = Math.max(width, scope.parent ? headingWidth(scope) : 0) + 2 * MARGIN;
  all.forEach((vertex) => (vertex.x += (scope.w - width) / 2));
  scope.h = stack(layers, scope.parent ? HEADING : 0);
  vertices.forEach((vertex, child) => Object.assign(child, { x: vertex.x - child.w / 2, y: vertex.y }));
  [scope.entries, scope.exits] = [entries, exits].map((border) => new Map([...border].map(([key, at]) => [key, at.x])));
  spreadArrivals(arcs);
  arcs.forEach((arc) => (arc.link.points = trace(arc, layers)));
}

// Gives ranks from 1 such that arcs lead down, but for those that close a cycle. Returns the highest.
function rank(vertices, arcs) {
  const outgoing = new Map(vertices.map((vertex) => [vertex, []]));
  arcs.forEach((arc) => outgoing.get(arc.from).push(arc.to));
  const [sorted, open, done] = [[], new Set(), new Set()];
  const visit = (vertex) => {
    open.add(vertex);
    for (const next of outgoing.get(vertex).filter((next) => !open.has(next))) {
      vertex.after.push(next);
      next.before.push(vertex);
      if (!done.has(next)) visit(next);
    }
    open.delete(vertex);
    done.add(vertex);
    sorted.unshift(vertex);
  };
  vertices.forEach((vertex) => done.has(vertex) || visit(vertex));
  sorted.forEach((vertex) => (vertex.rank = 1 + vertex.before.reduce((most, other) => Math.max(most, other.rank), 0)));
  // A vertex sinks towards its readers unless that makes edges longer.
  for (const vertex of sorted.reverse().filter(({ before, after }) => after.length && after.length >= before.length)) {
    vertex.rank = vertex.after.reduce((least, other) => Math.min(least, other.rank), Infinity) - 1;
  }
  return Math.max(...vertices.map((vertex) => vertex.rank), 1);
}

// Sets each arc's `waypoints`, from top to bottom, joins neighbours, and returns the new vertices.
function addWaypoints(arcs, newVertex) {
  const [shared, added, degrees] = [new Map(), [], new Map()];
  const count = (key) => degrees.set(key, (degrees.get(key) ?? 0) + 1);
  arcs.forEach((arc) => [arc.link.source, arc.to].forEach(count));
  const join = (upper, lower, upperOffset, lowerOffset) => {
    // Straight long edges read best, so they pull hardest.
    const weight = upper.item && lower.item ? 2 : upper.item || lower.item ? 1 : 12;
    if (weight > 2 && upper.below.some((tie) => tie.other === lower)) return;
    upper.below.push({ other: lower, shift: lowerOffset - upperOffset, weight });
    lower.above.push({ other: upper, shift: upperOffset - lowerOffset, weight });
  };
  const span = (arc) => Math.abs(arc.to.rank - arc.from.rank);
  for (const arc of arcs.toSorted((a, b) => span(a) - span(b))) {
    arc.isBackward = arc.to.rank <= arc.from.rank;
    const [first, last] = arc.isBackward ? [arc.to.rank, arc.from.rank] : [arc.from.rank + 1, arc.to.rank - 1];
    // Long edges run together: those from one source, or else those into an item that gathers a great many.
    const isGathered = !arc.link.to?.isOpen && degrees.get(arc.to) > 4 * degrees.get(arc.link.source) + 4;
    const owner = arc.isBackward ? arc : isGathered ? arc.to : arc.link.source;
    const lane = shared.get(owner) ?? shared.set(owner, []).get(owner);
    arc.waypoints = [];
    arc.link.isDistant = added.length > MOST_WAYPOINTS && last >= first;
    if (arc.link.isDistant) continue;
    for (let rank = first; rank <= last; rank++) {
      if (!lane[rank]) added.push((lane[rank] = Object.assign(newVertex(), { rank })));
      arc.waypoints.push(lane[rank]);
    }
    const chain = arc.isBackward ? arc.waypoints : [arc.from, ...arc.waypoints, arc.to];
    chain.slice(1).forEach((lower, index) => {
      const upper = chain[index];
      join(upper, lower, upper === arc.from ? arc.fromOffset : 0, lower === arc.to ? arc.toOffset : 0);
    });
  }
  return added;
}

// Orders each layer by where its neighbours are, sweeping down and up, and keeps the order with the fewest crossings.
function order(vertices, lastRank) {
  const layers = Array.from({ length: lastRank + 1 }, () => []);
  const seen = new Set();
  for (const stack = vertices.toReversed(); stack.length; ) {
    const vertex = stack.pop();
    if (seen.has(vertex)) continue;
    seen.add(vertex);
    vertex.place = layers[vertex.rank].push(vertex) - 1;
    [...vertex.below, ...vertex.above].reverse().forEach((tie) => stack.push(tie.other));
  }
  const farEnd = (tie) => tie.other.place + (tie.other.item?.isOpen ? tie.shift / (2 * tie.other.w) : 0);
  let best = { crossings: Infinity };
  for (let sweep = 0; sweep < 8 && best.crossings > 0; sweep++) {
    const [side, sequence] = sweep % 2 ? ["below", layers.toReversed()] : ["above", layers];
    for (const layer of sequence) {
      const tied = layer.filter((vertex) => vertex[side].length);
      tied.forEach((vertex) => (vertex.wish = mean(vertex[side], farEnd, () => 1)));
      tied.sort((a, b) => b.wish - a.wish || b.place - a.place);
      layer.forEach((vertex, place) => ((layer[place] = vertex[side].length ? tied.pop() : vertex).place = place));
    }
    const crossings = layers.reduce((sum, layer) => sum + countCrossings(layer), 0);
    if (crossings < best.crossings) best = { crossings, layers: layers.map((layer) => [...layer]) };
  }
  return best.layers;
}

// Between a layer and the next, with a Fenwick tree over the places of the lower ends.
function countCrossings(layer) {
  const ends = layer.flatMap((vertex) => vertex.below.map((tie) => tie.other.place + 1).sort((a, b) => a - b));
  const tree = new Uint32Array(ends.reduce((most, end) => Math.max(most, end), 0) + 1);
  return ends.reduce((crossings, end, earlier) => {
    for (let at = end; at > 0; at -= at & -at) earlier -= tree[at];
    for (let at = end; at < tree.length; at += at & -at) tree[at]++;
    return crossings + earlier;
  }, 0);
}

function mean(list, value, weight) {
  return list.reduce((sum, each) => sum + value(each) * weight(each), 0) / list.reduce((sum, each) => sum + weight(each), 0);
}

// Sets each vertex's middle `x`, from 0, near its neighbours'. Returns the width.
function place(layers) {
  for (const layer of layers) {
    layer.forEach((vertex, index) => {
      const left = layer[index - 1];
      const gap = left?.item && vertex.item ? ITEM_GAP : left?.item || vertex.item ? 2 * EDGE_GAP : EDGE_GAP;
      const overhang = left?.item && !left.item.isOpen ? left.item.overhang : 0;
      vertex.packed = left ? left.packed + (left.w + vertex.w) / 2 + Math.max(gap, overhang) : 0;
      vertex.ties = [...vertex.above, ...vertex.below];
    });
    layer.forEach((vertex) => (vertex.x = vertex.packed - layer.at(-1).packed / 2));
  }
  for (let sweep = 0; sweep < 60; sweep++) {
    // Late on, a tie that is nearly straight pulls harder, and so becomes straight.
    const pull = (vertex) => (tie) =>
      sweep < 30 ? tie.weight : tie.weight / (0.5 + Math.abs(tie.other.x + tie.shift - vertex.x));
    (sweep % 2 ? layers.toReversed() : layers).forEach((layer) => settle(layer, pull));
  }
  straighten(layers);
  const all = layers.flat();
  const left = all.reduce((least, vertex) => Math.min(least, vertex.x - vertex.w / 2), Infinity);
  all.forEach((vertex) => (vertex.x -= left));
  return all.reduce((most, vertex) => Math.max(most, vertex.x + vertex.w / 2), 0);
}

// Moves a layer's vertices as near to their wishes as their order and gaps allow, by pooling adjacent violators.
function settle(layer, pull) {
  const pools = [];
  for (const vertex of layer) {
    const weight = vertex.ties.reduce((sum, tie) => sum + pull(vertex)(tie), 0);
    const wish = weight ? mean(vertex.ties, (tie) => tie.other.x + tie.shift, pull(vertex)) : 0;
    let pool = { size: 1, weight: weight || 1e-6, at: wish - vertex.packed };
    while (pools.length && pools.at(-1).at > pool.at) {
      const both = [pools.pop(), pool];
      const at = mean(both, (each) => each.at, (each) => each.weight);
      pool = { size: both[0].size + pool.size, weight: both[0].weight + pool.weight, at };
    }
    pools.push(pool);
  }
  pools.flatMap((pool) => Array(pool.size).fill(pool.at)).forEach((at, index) => (layer[index].x = layer[index].packed + at));
}

// Puts each run of vertices that neither branches nor joins on one vertical line, as near as its neighbours allow.
function straighten(layers) {
  const runs = new Map();
  for (const layer of layers) {
    layer.forEach((vertex, index) => {
      const [tie] = vertex.above;
      const continues = vertex.above.length === 1 && tie.other.below.length === 1;
      const run = continues ? runs.get(tie.other) : [];
      const offset = continues ? run.at(-1).offset + tie.shift : 0;
      run.push({ vertex, offset, left: layer[index - 1], right: layer[index + 1] });
      runs.set(vertex, run);
    });
  }
  const distinct = [...new Set(runs.values())].filter((run) => run.length > 1);
  for (const run of [...distinct, ...distinct.toReversed(), ...distinct]) {
    const bound = ({ vertex, offset }, beside) => beside.x + vertex.packed - beside.packed - offset;
    const least = run.reduce((x, each) => (each.left ? Math.max(x, bound(each, each.left)) : x), -Infinity);
    const most = run.reduce((x, each) => (each.right ? Math.min(x, bound(each, each.right)) : x), Infinity);
    const line = Math.max(least, Math.min(most, mean(run, (each) => each.vertex.x - each.offset, () => 1)));
    if (least <= most) run.forEach(({ vertex, offset }) => (vertex.x = line + offset));
  }
}

// Sets each layer's `top` and `bottom`, and each vertex's `y`. Returns the height.
function stack(layers, heading) {
  let y = 0;
  layers.forEach((layer, index) => {
    const height = layer.reduce((most, vertex) => Math.max(most, vertex.h), index ? 0 : heading);
    Object.assign(layer, { top: y, bottom: y + height });
    layer.forEach((vertex) => (vertex.y = y + (vertex.item ? (height - vertex.h) / 2 : 0)));
    // Edges that go far sideways need room to be told apart.
    const slants = layer.flatMap((vertex) => vertex.below.map((tie) => Math.abs(tie.other.x + tie.shift - vertex.x)));
    const room = Math.min(90, slants.reduce((most, slant) => Math.max(most, slant), 0) / 9);
    y += height + (index ? LAYER_GAP : MARGIN) + room;
  });
  return layers.at(-1).bottom;
}

// Edges into one item arrive side by side, in the order that they come from.
function spreadArrivals(arcs) {
  const origin = (arc) => (arc.isBackward ? arc.waypoints[0] : arc.waypoints.at(-1))?.x ?? arc.from.x + arc.fromOffset;
  for (const [to, group] of Map.groupBy(arcs.filter((arc) => arc.to.item && !arc.to.item.isOpen), (arc) => arc.to)) {
    const origins = [...new Set(group.map(origin))].sort((a, b) => a - b);
    const step = Math.min(16, (to.w - 24) / origins.length);
    const offsets = new Map(origins.map((x, index) => [x, (index - (origins.length - 1) / 2) * step]));
    group.forEach((arc) => (arc.toOffset = offsets.get(origin(arc))));
  }
}

// An arc's course, as points in pairs: it runs straight within a pair, and bends from one pair to the next.
function trace({ from, to, fromOffset, toOffset, waypoints, isBackward }, layers) {
  const [start, end] = [from.x + fromOffset, to.x + toOffset];
  const passes = waypoints.map(({ x, rank }) => [[x, layers[rank].top], [x, layers[rank].bottom]]);
  return [
    [[start, from.y + from.h], [start, layers[from.rank].bottom]],
    ...(isBackward ? passes.map((pair) => pair.reverse()).reverse() : passes),
    [[end, layers[to.rank].top], [end, to.y]],
  ];
}

