// All pipelines, the worst first, and the services.

import { exact, h, prose, rate, span } from "./dom.js";
import { age, badge, table, words } from "./parts.js";

const link = (p) => `?pipeline=${encodeURIComponent(p.name)}`;

export const summary = (view) => view.pipelines.length > 1 && [
  view.pipeline && h("span.back", "‹ All pipelines"),
  view.summary.map((t) => badge(t.health, `${exact(t.count)} ${words(t.health)}`)),
];

export function pipelines(view) {
  return [h("h2", "Pipelines"), view.pipelines.length === 0 && h("p.none", "None"), view.pipelines.map((p) => h(`a.${p.health}`,
    { href: link(p), "aria-current": p.name === view.pipeline?.name && "page" },
    h("i.dot"), h("b", p.name), h("span", words(p.health))))];
}

export function services(view) {
  const byRole = view.processes.toSorted((a, b) => a.roles.join().localeCompare(b.roles.join()));
  // A service has nowhere to announce itself before the first pipeline.
  const none = view.pipelines.length > 0 ? "None is running" : "Listed once there is a pipeline";
  return [h("h2", "Services"), byRole.length === 0 && h("p.none", none), byRole.map((p) => h("div.service",
    { "data-tip": `version ${p.version}, up ${age(view, p.started)}` },
    h("b", p.roles.join(", ")), h("span", p.id)))];
}

export function overview(view) {
  if (view.pipelines.length === 0) {
    return h("div.empty", h("img", { src: "icon.svg", width: 56, height: 56, alt: " " }), h("h2", "No pipelines yet"), h("p", "Create one, and it appears here."),
      h("code", "millrace create orders --to out --window 1m --key customer --aggregate count"));
  }
  const known = (p, figure) => (p.health === "unknown" ? "?" : figure);
  return h("section.card", table("overview", ["Pipeline", "Records/s", "Lag", "Pending letters"], view.pipelines.map((p) => ({
    cells: [
      h("a", { href: link(p) }, h("b", p.name), badge(p.health), p.why && h("p.note", prose(p.why))),
      known(p, rate(p.rate)), known(p, span(p.lag_seconds)), known(p, exact(p.pending)),
    ],
  }))));
}
