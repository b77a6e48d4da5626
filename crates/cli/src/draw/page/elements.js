// Small builders of HTML. Text from the model only ever becomes text nodes.

const MOST_ROWS = 200;
const LONGEST_UNBROKEN = 32;
const byId = (id) => document.getElementById(id);

function element(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

function classed(className, tag, ...content) {
  return Object.assign(element(tag, ...content), { className });
}

// A name that breaks between its scopes, if it can.
function breakable(name) {
  return name.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]).slice(0, -1);
}

function link(text, follow) {
  const made = Object.assign(element("a", ...breakable(text)), { href: "" });
  made.onclick = (event) => {
    event.preventDefault();
    follow();
  };
  return made;
}

// Text that breaks between its words, and so never within a number.
function code(text) {
  const word = (part) => (part.trim() && part.length <= LONGEST_UNBROKEN ? classed("word", "span", part) : part);
  return element("code", ...text.split(/( )/).map(word));
}

function row(title, ...details) {
  const lines = details.filter(Boolean).map((detail) => (typeof detail === "string" ? code(detail) : detail));
  return classed("row", "div", title, ...lines);
}

// A heading and a row for each entry. A long list grows when it is asked to.
function section(title, entries, toRow) {
  const rowsFrom = (start) => {
    const rows = entries.slice(start, start + MOST_ROWS).map(toRow);
    const left = entries.length - start - MOST_ROWS;
    if (left <= 0) return rows;
    const more = element("p", link(`and ${left} more`, () => more.replaceWith(...rowsFrom(start + MOST_ROWS))));
    return [...rows, more];
  };
  return entries.length ? [element("h3", title), ...rowsFrom(0)] : [];
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function percent(share) {
  // Nearly none and nearly all are not none and all.
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${Number((100 * share).toFixed(1))}%`;
}
