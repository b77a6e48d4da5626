// From a picture's nodes to a tree of items. An item is a node, or a scope with `children`.

const MOST_CHILDREN = 600;
const CHILDREN_OF_A_PART = 100;

// Sets each node's `item`, and gives the root. Children keep the nodes' order, which is topological.
function buildScopes(nodes) {
  const newScope = (label, name) => ({ label, name, children: [], byLabel: new Map() });
  const root = newScope("", "");
  const scopeOf = (labels) =>
    labels.reduce((scope, label) => {
      if (!scope.byLabel.has(label)) {
        scope.children.push(newScope(label, `${scope.name}${label}/`));
        scope.byLabel.set(label, scope.children.at(-1));
      }
      return scope.byLabel.get(label);
    }, root);
  for (const node of nodes) {
    node.item = { label: node.parts.at(-1), name: node.name, node };
    // TensorFlow often names a scope's result as the scope itself.
    const outer = scopeOf(node.parts.slice(0, -1));
    const namesake = node.signatures ? undefined : outer.byLabel.get(node.item.label);
    (namesake ?? outer).children.push(node.item);
  }
  tidy(root);
  let count = 0;
  const adopt = (item, parent) => {
    Object.assign(item, { parent, depth: parent ? parent.depth + 1 : 0, id: count++ });
    item.children?.forEach((child) => adopt(child, item));
  };
  adopt(root, null);
  root.isOpen = true;
  return root;
}

// Drops scopes that hold one item, and cuts those with too many to lay out into consecutive parts.
function tidy(scope) {
  scope.children = scope.children.map((child) => {
    if (!child.children) return child;
    tidy(child);
    if (child.children.length > 1) return child;
    return Object.assign(child.children[0], { label: `${child.label}/${child.children[0].label}` });
  });
  while (scope.children.length > MOST_CHILDREN) {
    const all = scope.children;
    const count = Math.ceil(all.length / CHILDREN_OF_A_PART);
    scope.children = Array.from({ length: count }, (_, index) => {
      const [start, end] = [index, index + 1].map((place) => Math.floor((place * all.length) / count));
      const children = all.slice(start, end);
      const [first, last] = [children[0].first ?? children[0].label, children.at(-1).last ?? children.at(-1).label];
      const label = `${first} … ${last}`;
      return { label, name: scope.name + label, children, first, last };
    });
  }
}

function nodesOf(item) {
  item.nodes ??= item.node ? [item.node] : item.children.flatMap(nodesOf);
  return item.nodes;
}

// Says what each open scope must draw, in its `links`. An edge between scopes is cut at every border that it crosses,
// and edges from one item cross a border together. A null end of a link is the scope's border.
function routeEdges(root, edges) {
  const visit = (item) => {
    if (item.isOpen) {
      item.links = new Map();
      item.children.forEach(visit);
    } else {
      item.types = new Set();
      nodesOf(item).forEach((node) => (node.shownAs = item));
    }
  };
  visit(root);
  for (const edge of edges) {
    const [source, target] = [edge.from.shownAs, edge.to.shownAs];
    if (source === target) continue;
    if (edge.port !== null) source.types.add(edge.from.outputs.get(edge.port));
    const link = (scope, from, to) => {
      const key = `${source.id} ${from?.id} ${to?.id}`;
      const closesLoop = source.node?.op.endsWith("NextIteration");
      if (!scope.links.has(key)) scope.links.set(key, { source, from, to, closesLoop, targets: new Set(), isControl: true });
      scope.links.get(key).targets.add(target);
      scope.links.get(key).isControl &&= edge.port === null;
    };
    let [from, to] = [source, target];
    while (from.parent !== to.parent) {
      if (from.depth >= to.depth) {
        link(from.parent, from, null);
        from = from.parent;
      } else {
        link(to.parent, null, to);
        to = to.parent;
      }
    }
    link(from.parent, from, to);
  }
}

