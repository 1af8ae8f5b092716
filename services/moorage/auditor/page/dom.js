// Builds the DOM. Nothing gets onto the page any other way. Text becomes text nodes, and is never parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** The text with control and format characters escaped, since they could hide or reorder their neighbours. */
export const printable = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

/** Makes an element: `el("div.card.wide", child, "text")`. Arrays are flattened; false, null and "" are left out. */
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...nodesOf(children));
  return element;
}

function nodesOf(children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : printable(child)));
}

export function titled(element, ...lines) {
  element.title = lines.filter(Boolean).map(printable).join("\n");
  return element;
}

export function button(kind, act, ...children) {
  const element = el(`button.${kind}`, children);
  element.addEventListener("click", act);
  return element;
}

/** A stacked bar. Each part is a CSS class and its share of the whole. */
export function meter(...parts) {
  const fills = parts.map(([kind, share]) => {
    const fill = el(`i.${kind}`);
    fill.style.width = `${100 * Math.min(share || 0, 1)}%`;
    return fill;
  });
  return el("span.meter", fills);
}

const drawnFrom = new WeakMap();

/** Redraws `parent` only if the data has changed, so that focus, selection and tooltips outlive a refresh. */
export function show(parent, data, draw) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(parent) !== signature) {
    drawnFrom.set(parent, signature);
    keepingFocus(parent, () => parent.replaceChildren(...nodesOf([draw(data)])));
  }
}

/** The focus returns to the element of the same name, or else to the one in the same place. */
function keepingFocus(parent, redraw) {
  const focusable = () => [...parent.querySelectorAll("button:enabled, [tabindex]")];
  const nameOf = (element) => element.dataset.key ?? element.ariaLabel ?? element.textContent;
  const focused = document.activeElement;
  const place = parent.contains(focused) ? focusable().indexOf(focused) : -1;
  redraw();
  if (place < 0) return;
  const now = focusable();
  const same = focused.isConnected ? focused : now.find((each) => nameOf(each) === nameOf(focused));
  (same ?? now[place] ?? now.at(-1))?.focus({ preventScroll: true });
}

/** Lets the keyboard reach a titled element: by Tab if `tabbed`, and by the arrow keys from its neighbours. */
export function reachable(element, key, tabbed) {
  Object.assign(element, { tabIndex: tabbed ? 0 : -1, role: "button", ariaLabel: element.title });
  element.dataset.key = key;
  return element;
}

/** Like `show`, with one child of `parent` for each item of a list. */
export function showEach(parent, kind, items, draw) {
  keepingFocus(parent, () => {
    while (parent.children.length > items.length) parent.lastChild.remove();
    while (parent.children.length < items.length) parent.append(el(kind));
    items.forEach((item, index) => show(parent.children[index], item, draw));
  });
}
