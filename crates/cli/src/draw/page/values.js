// The value of a constant or a variable, from the summary that values.rs wrote.

const BRIEF_ELEMENTS = 6;
const [ROW_OF_NUMBERS, ROW_OF_STRINGS] = [3, 1];

// One line, as for an input.
function briefValue({ type, count, first, range }) {
  if (range && range[0] !== range[1]) return `${type} from ${range[0]} to ${range[1]}`;
  return `${type} {${first.slice(0, BRIEF_ELEMENTS).join(", ")}${count > BRIEF_ELEMENTS ? ", …" : ""}}`;
}

function valueDetails(value) {
  const isWhole = value.first.length === value.count;
  const part = isWhole ? "" : `, the first ${value.first.length} of ${counted(value.count, "element")}`;
  return classed(
    "value",
    "div",
    ...(value.zeros === undefined ? [] : [statisticsTable(value)]),
    ...(value.histogram ? [histogram(value)] : []),
    element("p", code(value.type + part)),
    elementTable(value, isWhole),
  );
}

function statisticsTable({ range, mean: average, zeros, nans, infinities }) {
  const facts = [
    ["min", range?.[0]],
    ["max", range?.[1]],
    ["mean", average],
    ["zeros", percent(zeros)],
    ["NaN", nans],
    ["infinite", infinities],
  ].filter(([, fact]) => fact);
  const cells = (tag, side) => element("tr", ...facts.map((fact) => element(tag, fact[side])));
  return classed("statistics", "div", element("table", cells("th", 0), cells("td", 1)));
}

function histogram({ histogram: counts, range }) {
  const most = Math.max(...counts);
  const edge = (place) => Number((Number(range[0]) + ((range[1] - range[0]) * place) / counts.length).toPrecision(3));
  const bars = counts.map((count, place) => {
    const bar = Object.assign(element("div"), { title: `${edge(place)} to ${edge(place + 1)}: ${count}` });
    // A few outliers matter, and must not vanish.
    bar.style.height = count ? `max(2px, ${(100 * count) / most}%)` : "0";
    return bar;
  });
  const ends = classed("ends", "figcaption", ...range.map((end) => element("span", end)));
  return classed("histogram", "figure", classed("bars", "div", ...bars), ends);
}

// A whole matrix keeps its rows, with a gap between the matrices of a higher rank.
function elementTable({ type, shape, first }, isWhole) {
  const hasRows = isWhole && shape.length > 1;
  const width = hasRows ? shape.at(-1) : type.startsWith("str") ? ROW_OF_STRINGS : ROW_OF_NUMBERS;
  const rows = [];
  for (let start = 0; start < first.length; start += width) {
    const cells = element("tr", ...first.slice(start, start + width).map((text) => element("td", text)));
    cells.classList.toggle("apart", hasRows && start > 0 && shape.length > 2 && rows.length % shape.at(-2) === 0);
    rows.push(cells);
  }
  return classed(type.startsWith("str") ? "elements strings" : "elements", "div", element("table", ...rows));
}
