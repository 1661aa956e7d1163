export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// Strings become text nodes, so nothing that an app or a user wrote is ever markup.
export function h(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else if (value !== false && value != null) set(node, name, value);
  }
  node.append(...present(children));
  return node;
}

// The content security policy forbids the style attribute, but not the object behind it.
function set(node, name, value) {
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

// Changes only what differs, so that focus, selection and scrolling outlive each refresh.
export function render(parent, ...children) {
  const wanted = [...h("div", {}, children).childNodes];
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element) patch(old, next);
    else if (old.data !== next.data) old.data = next.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patch(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  old.onclick = next.onclick;
  render(old, ...next.childNodes);
}
