// The charts over time, and the heat map of the key groups.

import { clock, count, exact, h, rate, short, span, svg } from "./dom.js";

const WIDTH = 600;
const HEIGHT = 100;
const SPANS = [1, 2, 3, 5, 10, 15].map((minutes) => minutes * 60e3);
const BREAK = 40e3; // readings further apart than this are not joined
const POINTS = 40; // a point is the mean of the readings in its share of the width
const MOST_CELLS = 1024;
const HUES = [185, 275, 355, 70, 235, 135, 30, 315];

/** The least round number that is not below n. */
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= n) * power;
}

/** Draws value(sample) up to now. The element's tipAt describes the sample at a fraction of its width. */
export function chart({ kind, label, samples, now, value, axis, describe }) {
  const width = SPANS.find((s) => s >= now - (samples[0]?.time ?? now)) ?? SPANS.at(-1);
  const shown = samples.filter((s) => s.time >= now - width);
  const means = [...Map.groupBy(shown, (s) => Math.floor((s.time * POINTS) / width)).values()].map((group) => ({
    time: Math.min(group.at(-1).time, now),
    value: group.reduce((sum, s) => sum + value(s), 0) / group.length,
  }));
  const top = ceiling(Math.max(1, ...means.map((p) => p.value)));
  const x = (p) => (WIDTH * (1 - (now - p.time) / width)).toFixed(1);
  const y = (p) => (HEIGHT * (1 - p.value / top)).toFixed(1);

  const runs = [];
  means.forEach((p, i) => (i > 0 && p.time - means[i - 1].time < BREAK + width / POINTS ? runs.at(-1).push(p) : runs.push([p])));
  const points = (run) => run.map((s) => `${x(s)} ${y(s)}`).join("L");
  const plot = h("div.plot", svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0 ${at}H${WIDTH}`).join("") }),
    svg("path", { class: "area", d: runs.map((run) => `M${x(run[0])} ${HEIGHT}L${points(run)}V${HEIGHT}Z`).join("") }),
    svg("path", { class: "line", d: runs.map((run) => `M${points(run)}h0`).join("") })));
  plot.tipAt = (fraction) => {
    const distance = (s) => Math.abs(s.time - (now - (1 - fraction) * width));
    const nearest = shown.reduce((a, b) => (distance(b) < distance(a) ? b : a), shown[0]);
    return nearest && distance(nearest) < BREAK / 2 && `${clock(nearest.time)} UTC · ${describe(nearest)}`;
  };
  return h(`figure.chart.${kind}`,
    h("figcaption", h("span", label), h("span", axis(top))),
    plot,
    h("div.axis", h("span", `${width / 60e3} min ago`), h("span", "now")));
}

export const rateChart = (samples, now) => chart({
  kind: "rate", label: "Records a second", samples, now,
  value: (s) => s.rate, axis: short, describe: (s) => `${rate(s.rate)} records/s`,
});

export const lagChart = (samples, now) => chart({
  kind: "lag", label: "Messages waiting", samples, now,
  value: (s) => s.lag, axis: short, describe: (s) => `${count(s.lag, "message")}, the oldest ${span(s.lag_seconds)}`,
});

/** A cell's hue is its owner and its depth is its load. With many groups, a cell shows the worst of several. */
export function heatMap(keyed) {
  const owners = new Map(keyed.workers.flatMap((worker, i) => worker.groups.map((group) => [group, i])));
  const unowned = new Set(keyed.unowned);
  const total = keyed.load.reduce((a, b) => a + b, 0);
  const greatest = Math.max(1, keyed.load[keyed.hottest_group]);
  const each = Math.ceil(keyed.key_groups / MOST_CELLS);
  const hue = (owner) => (HUES[owner % HUES.length] + 17 * Math.floor(owner / HUES.length)) % 360;

  const cells = [];
  for (let first = 0; first < keyed.key_groups; first += each) {
    const groups = Array.from({ length: Math.min(each, keyed.key_groups - first) }, (_, i) => first + i);
    const group = groups.find((g) => unowned.has(g)) ?? groups.reduce((a, b) => (keyed.load[b] > keyed.load[a] ? b : a));
    const owner = owners.get(group);
    const among = groups.length > 1 ? ` (of ${first}–${groups.at(-1)})` : "";
    cells.push(h(unowned.has(group) ? "i.unowned" : "i", {
      "--hue": hue(owner ?? 0),
      "--load": ((keyed.load[group] / greatest) ** 0.7).toFixed(2),
      "data-tip": `Group ${group}${among} · ${count(keyed.load[group], "record")} · ${keyed.workers[owner]?.id ?? "no owner"}`,
    }));
  }
  const legend = keyed.workers.map((worker, i) => h("li", { "--hue": hue(i), "--share": worker.load / Math.max(total, 1) },
    h("i.swatch"), h("b", worker.id),
    h("span", `${count(worker.groups.length, "group")} · ${exact((100 * worker.load) / Math.max(total, 1))}%`),
    h("div.share")));
  if (unowned.size > 0) legend.push(h("li", h("i.swatch.unowned"), h("b", "No owner"), h("span", count(unowned.size, "group"))));
  const columns = cells.length > 256 ? 64 : 32;
  return h("div.groups",
    h("div",
      h("div.heat", { "--columns": columns, role: "img", "aria-label": "Key groups by owner and load" }, cells),
      h("div.axis", h("span", `groups 0–${keyed.key_groups - 1}, row by row`), h("span", "0", h("i.ramp"), count(keyed.load[keyed.hottest_group], "record")))),
    legend.length > 0 && h("ul.legend", legend));
}
