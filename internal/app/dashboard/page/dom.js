// Building elements and writing numbers. A string only ever becomes a text node.

/** Shows as an escape whatever would reorder a line or not show. */
export function harmless(text) {
  return String(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);
}

function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value) element.setAttribute(name, harmless(value));
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  return children.flat(Infinity).filter(Boolean).map((c) => (c instanceof Node ? c : document.createTextNode(harmless(c))));
}

/** h("p.note", {title: "..."}, "text", child). The properties are optional; falsy children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), { class: classes.join(" "), ...properties }, children);
}

export function svg(tag, properties, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

function copyProperties(element, wanted) {
  for (const { name } of [...element.attributes]) if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) === value) continue;
    if (name === "style") element.style.cssText = value; // the page's policy forbids the attribute
    else element.setAttribute(name, value);
  }
  element.tipAt = wanted.tipAt;
}

/** Lists the edits that give parent the wanted children, each with the node that it takes out, if any. */
function* edits(parent, wanted) {
  const present = [...parent.childNodes];
  for (let i = 0; i < Math.max(present.length, wanted.length); i++) {
    const [old, next] = [present[i], wanted[i]];
    if (!old) yield { make: () => parent.append(next) };
    else if (!next) yield { lost: old, make: () => old.remove() };
    else if (old.nodeName !== next.nodeName || old.nodeValue !== next.nodeValue) yield { lost: old, make: () => old.replaceWith(next) };
    else if (old instanceof Element) {
      yield { make: () => copyProperties(old, next) };
      yield* edits(old, [...next.childNodes]);
    }
  }
}

/**
 * Changes only what differs in a part of the page, so that focus, scrolling and selections stay.
 * If selected text would go, it marks the part as held, changes nothing and returns false.
 */
export function show(id, ...children) {
  const part = document.getElementById(id);
  const needed = [...edits(part, nodes(children))];
  const selection = getSelection();
  const held = !selection.isCollapsed && needed.some(({ lost }) => lost && selection.getRangeAt(0).intersectsNode(lost));
  part.classList.toggle("held", held);
  if (!held) needed.forEach(({ make }) => make());
  return !held;
}

const exactFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const shortFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const exact = (n) => exactFormat.format(n);
export const short = (n) => shortFormat.format(n).replace("K", "k");
export const rate = (n) => (n < 10 ? String(Number(n.toFixed(2))) : exact(n));
export const count = (n, noun) => `${exact(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time).toISOString().slice(11, 19);
export const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const value = n / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

export function span(seconds) {
  const s = Math.max(seconds, 0);
  if (s < 10) return `${Number(s.toFixed(s < 1 ? 2 : 1))} s`;
  if (s < 120) return `${Math.round(s)} s`;
  if (s < 7200) return `${Math.round(s / 60)} min`;
  if (s < 172800) return `${Math.round(s / 3600)} h`;
  return `${exact(s / 86400)} days`;
}

/** Sets what stands in backquotes as code. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", part) : part));
