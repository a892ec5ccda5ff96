// The pieces that the overview and a pipeline's page share.

import { h, prose, span } from "./dom.js";

export const words = (health) => health.replace("-", " ");
export const badge = (health, text = words(health)) => h(`span.badge.${health}`, h("i.dot"), text);
export const age = (view, time) => span((Date.parse(view.now) - Date.parse(time)) / 1000);
export const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), aside), body);
export const notice = (health, title, text, remedy) => h(`div.notice.${health}`,
  h("h2", title), h("p", prose(text)), remedy && h("p.remedy", h("b", "Remedy: "), prose(remedy)));

/** Each row is {cells, tip}. A cell carries its column's name, to show where there is no room for columns. */
export const table = (kind, names, rows) => h(`table.${kind}`,
  h("thead", h("tr", names.map((name) => h("th", name)))),
  h("tbody", rows.map(({ cells, tip }) => h("tr", { "data-tip": tip }, cells.map((cell, i) => h("td", { "data-name": names[i] }, cell))))));
