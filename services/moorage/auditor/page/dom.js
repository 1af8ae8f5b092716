// The only way in which anything gets onto the page. Text becomes text nodes, and is never parsed.

export const byId = (id) => document.getElementById(id);

/** With the characters that would hide or reorder their neighbours spelled out. */
export const printable = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

/** `el("div.card.wide", child, "text")`. Arrays are flattened, and false, null and "" are left out. */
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

/** Each part is a class and a share of the whole. */
export function meter(...parts) {
  const fills = parts.map(([kind, share]) => {
    const fill = el(`i.${kind}`);
    fill.style.width = `${100 * Math.min(share || 0, 1)}%`;
    return fill;
  });
  return el("span.meter", fills);
}

const drawnFrom = new WeakMap();

/** Draws anew only if the data has changed, so that focus, selection and tooltips outlive a refresh. */
export function show(parent, data, draw) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(parent) !== signature) {
    drawnFrom.set(parent, signature);
    parent.replaceChildren(...nodesOf([draw(data)]));
  }
}

/** The same for each of a list's items. */
export function showEach(parent, kind, items, draw) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  while (parent.children.length < items.length) parent.append(el(kind));
  items.forEach((item, index) => show(parent.children[index], item, draw));
}
