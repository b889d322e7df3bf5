// Ids and names come from outside, so they enter the page only here, and only as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function tinted(node, colour) {
  if (colour) node.style.setProperty("--colour", colour);
  return node;
}

export function legendKey(name, colour, shape = "") {
  return element("span", "key", tinted(element("i", `swatch ${shape}`), colour), element("span", "name", name));
}

export function showFacts(list, facts) {
  fill(
    list,
    facts,
    () => element("div", "", element("dt"), element("dd")),
    (node, [term, value]) => {
      setText(node.firstChild, term);
      setText(node.lastChild, value);
    },
  );
}

/** Reuses the children, so that a click, the focus or a selection of text outlasts an update. */
export function fill(parent, items, create, update) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  items.forEach((item, index) => update(parent.children[index] ?? parent.appendChild(create()), item));
}
