// The page: draws the view that came with it, then asks for the next one.

import { heatMap, lagChart, rateChart } from "./charts.js";
import { bytes, clock, count, exact, h, harmless, prose, short, show, span, stamp } from "./dom.js";

const EVERY = 2000;
const STAGES = { files: "Files", keyed: "Keyed state" };

const words = (health) => health.replace("-", " ");
const badge = (health) => h(`span.badge.${health}`, h("i.dot"), words(health));
const age = (view, time) => span((Date.parse(view.now) - Date.parse(time)) / 1000);
const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), aside), body);
const notice = (health, title, text, remedy) => h(`div.notice.${health}`,
  h("h2", title), h("p", prose(text)), remedy && h("p.remedy", h("b", "Remedy: "), prose(remedy)));

function pipelines(view) {
  return [h("h2", "Pipelines"), view.pipelines.length === 0 && h("p.none", "None"), view.pipelines.map((p) => h(`a.${p.health}`,
    { href: `?pipeline=${encodeURIComponent(p.name)}`, "aria-current": p.name === view.pipeline?.name && "page" },
    h("i.dot"), h("b", p.name), h("span", words(p.health))))];
}

function services(view) {
  const byRole = view.processes.toSorted((a, b) => a.roles.join().localeCompare(b.roles.join()));
  // A service has nowhere to announce itself before the first pipeline.
  const none = view.pipelines.length > 0 ? "None is running" : "Listed once there is a pipeline";
  return [h("h2", "Services"), byRole.length === 0 && h("p.none", none), byRole.map((p) => h("div.service",
    { "data-tip": `version ${p.version}, up ${age(view, p.started)}` },
    h("b", p.roles.join(", ")), h("span", p.id)))];
}

function title(view) {
  const p = view.pipeline;
  return [
    h("div", h("h1", p?.name ?? "Pipelines"), p && badge(p.health),
      view.read && h("span.updated", `${view.error ? "As of" : "Live ·"} ${clock(view.read)} UTC`)),
    p?.stages.length > 0 && h("p", "Reads ", h("code", p.source), ` · ${p.phase} · last sequence ${exact(p.last)} · created ${age(view, p.created)} ago`),
  ];
}

function notices(view) {
  const p = view.pipeline;
  return [
    view.error && notice("unknown", "Not live", view.error),
    view.read && !p && (view.pipelines.length > 0
      ? h("div.empty", h("h2", "No such pipeline"), h("p", "It may have been deleted. Choose one from the list."))
      : h("div.empty", h("img", { src: "icon.svg", width: 56, height: 56, alt: " " }), h("h2", "No pipelines yet"), h("p", "Create one, and it appears here."),
        h("code", "millrace create orders --to out --window 1m --key customer --aggregate count"))),
    p?.halt && notice("halted", `Halted ${age(view, p.halt.time)} ago${p.halt.role ? ` by the ${p.halt.role}` : ""}`, p.halt.reason, p.halt.remedy),
    p?.error && notice("unknown", "This pipeline cannot be read", p.error),
    p?.stages.map((s) => s.problems.map((problem) => notice(s.health,
      `${STAGES[s.name]}: ${words(s.health)}${problem.since ? ` for ${age(view, problem.since)}` : ""}`, problem.text, problem.remedy))),
  ];
}

function stage(view, s) {
  const figure = (label, value, note, alarm) => h(alarm ? "div.alarm" : "div", h("dt", label), h("dd", value), h("dd.note", note));
  const fact = (label, ...value) => value[0] && [h("dt", label), h("dd", value)];
  const { files, keyed } = s;
  const samples = view.samples[s.name] ?? [];
  const now = Date.parse(view.read);
  return card(STAGES[s.name], badge(s.health),
    h("dl.figures",
      figure("Rate", short(s.rate < 1 ? Number(s.rate.toFixed(2)) : s.rate), "records/s"),
      figure("Lag", s.health === "unknown" ? "?" : span(s.lag_seconds), count(s.lag, "message")),
      figure("Records", short(s.records), files ? `in ${count(files.bundles, "bundle")}` : `on ${count(keyed.keys, "key")}`),
      figure("Dead letters", short(s.dead_letters), s.causes.length > 0 ? count(s.causes.length, "cause") : "none", s.dead_letters > 0)),
    h("div.charts", rateChart(samples, now), lagChart(samples, now)),
    h("dl.facts",
      files && [
        fact("Target", h("code", files.to)),
        fact("Committed", `${count(files.files, "file")}, ${bytes(files.bytes)}, in ${count(files.commits, "commit")}`),
        fact("Watermark", s.health !== "done" && files.watermark && `${stamp(files.watermark)} UTC, ${age(view, files.watermark)} ago`),
      ],
      keyed && [
        fact("Key", h("code", keyed.key)),
        fact(keyed.handler ? "Handler" : "Aggregate", h("code", keyed.handler ?? keyed.aggregate)),
        fact("Outputs", keyed.outputs > 0 && exact(keyed.outputs)),
        fact("Misaligned", keyed.misaligned > 0 ? `${exact(keyed.misaligned)}, of which ${exact(keyed.dropped)} dropped` : s.health !== "halted" && "none"),
      ],
      fact("Waiting", s.waiting && prose(s.waiting))));
}

function groups(keyed) {
  const skew = [
    keyed.group_skew > 0 && `group ${keyed.hottest_group} has ${keyed.group_skew.toFixed(1)}× the mean load`,
    keyed.workers.length > 1 && keyed.worker_skew > 0 && `the busiest worker ${keyed.worker_skew.toFixed(1)}×`,
  ];
  return card("Key groups", h("span.note", skew.filter(Boolean).join(", ")), heatMap(keyed));
}

function commits(view, files) {
  const { commits: rows = [], commit_error: error } = view.recent;
  const least = (c) => (c.partial ? "≥ " : "");
  const none = files.commits > 0 ? "None is left to show."
    : files.window_seconds ? "None yet. Files are committed when their window closes." : "None yet. Files are committed when the pipeline ends.";
  return card("Recent commits", null,
    error && h("p.failure", error),
    rows.length === 0 ? !error && h("p.none", none) : h("table",
      h("thead", h("tr", ["Commit", "Window (UTC)", "Files", "Records", "Size", "Age"].map((name) => h("th", name)))),
      h("tbody", rows.map((c) => h("tr", { "data-tip": c.name && `${c.name}${c.files > 1 ? ` and ${exact(c.files - 1)} more` : ""}` },
        h("td", exact(c.commit)),
        h("td", c.window_start ? stamp(c.window_start) : "global", c.pane > 0 && h("span.tag", `pane ${c.pane}`)),
        h("td", least(c), exact(c.files)), h("td", least(c), exact(c.records)), h("td", least(c), bytes(c.bytes)), h("td", age(view, c.time)))))));
}

function letters(view) {
  const { dead_letters: rows = [], dead_letter_error: error } = view.recent;
  const p = view.pipeline;
  const causes = p.stages.flatMap((s) => s.causes.map((c) => ({ ...c, stage: s.name }))).sort((a, b) => b.count - a.count);
  const any = p.stages.some((s) => s.dead_letters > 0);
  return card("Dead letters", any && h("code.note", `millrace dead-letters ${p.name}`),
    !any && h("p.none", "None."),
    causes.length > 0 && h("ul.causes", causes.slice(0, 5).map((c) => h("li", h("b", exact(c.count)), h("span", prose(c.cause)), h("span.tag", c.stage)))),
    error && h("p.failure", error),
    rows.length > 0 && h("ul.letters", { tabindex: "0", "aria-label": "Recent dead letters" }, rows.map((l) => h("li",
      h("div", h("span", prose(l.reason)), h("span.note", `${l.stage} · ${l.place}`)), h("pre", l.data)))));
}

let pointer;

function placeTip() {
  const tip = document.getElementById("tip");
  const target = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("[data-tip], .plot");
  const box = target?.getBoundingClientRect();
  const text = target?.tipAt ? target.tipAt((pointer.x - box.left) / box.width) : target?.dataset.tip;
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(8, Math.min(pointer.x + 12, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.max(8, pointer.y - tip.offsetHeight - 10)}px`;
}

function draw(view) {
  const p = view.pipeline;
  const stages = p?.stages ?? [];
  const files = stages.find((s) => s.files)?.files;
  const keyed = stages.find((s) => s.keyed)?.keyed;
  const scrolled = document.querySelector(".letters")?.scrollTop ?? 0;
  document.title = harmless(p ? `${p.name}: ${words(p.health)} · Millrace` : "Millrace");
  document.body.classList.toggle("stale", Boolean(view.error));
  show("pipelines", pipelines(view));
  show("services", services(view));
  show("title", title(view));
  show("notices", notices(view));
  show("stages", stages.map((s) => stage(view, s)));
  show("groups", keyed && groups(keyed));
  show("commits", files && commits(view, files));
  show("letters", stages.length > 0 && letters(view));
  document.querySelector(".letters")?.scrollTo(0, scrolled);
  placeTip();
}

async function next(last) {
  try {
    const response = await fetch(`view.json${location.search}`, { signal: AbortSignal.timeout(10 * EVERY) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return await response.json();
  } catch (error) {
    return { ...last, error: `The dashboard does not answer (${error.message}). Trying again.` };
  }
}

async function follow(view) {
  for (;;) {
    draw(view);
    do await new Promise((resolve) => setTimeout(resolve, EVERY));
    while (document.hidden);
    view = await next(view);
  }
}

addEventListener("pointermove", (event) => {
  pointer = { x: event.clientX, y: event.clientY };
  placeTip();
});
document.documentElement.addEventListener("pointerleave", () => {
  pointer = undefined;
  placeTip();
});
follow(JSON.parse(document.getElementById("view").textContent));
