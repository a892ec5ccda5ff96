// The page: draws the view that came with it, then asks for the next one.

import { clock, h, harmless, show } from "./dom.js";
import { lookUp } from "./lookup.js";
import { overview, pipelines, services, summary } from "./overview.js";
import { badge, notice, words } from "./parts.js";
import { about, commits, groups, letters, notices, revisions, stage } from "./pipeline.js";

const EVERY = 2000;
const EVERY_HIDDEN = 10000; // only the tab's title shows
const CALM = ["keeping-up", "done"];

let view = JSON.parse(document.getElementById("view").textContent);
let pointer;

/** The worst comes first, since a narrow tab shows no more. */
function tabTitle() {
  const { pipeline: p, summary: [worst] } = view;
  const alarm = view.error ? "not live" : view.pipelines.length > 1 && !CALM.includes(worst.health) && `${worst.count} ${words(worst.health)}`;
  return `${alarm ? `(${alarm}) ` : ""}${p ? `${p.name}: ${words(p.health)} · ` : ""}Millrace`;
}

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

function draw() {
  const p = view.pipeline;
  const stages = p?.stages ?? [];
  const files = stages.find((s) => s.files)?.files;
  const keyed = stages.find((s) => s.keyed)?.keyed;
  const absent = view.read && !p && new URLSearchParams(location.search).get("pipeline");
  document.title = harmless(tabTitle());
  document.body.classList.toggle("stale", Boolean(view.error));
  const current = Object.entries({
    summary: summary(view),
    pipelines: p && pipelines(view),
    services: services(view),
    title: [h("h1", p?.name ?? "Pipelines"), p && badge(p.health),
      view.read && h("span.updated", `${view.error ? "As of" : "Live ·"} ${clock(view.read)} UTC`)],
    about: p && about(view),
    outage: view.error && notice("unknown", "Not live", view.error),
    notices: p ? notices(view) : absent && notice("unknown", "No such pipeline", "It may have been deleted. Choose one from the list."),
    overview: view.read && !p && overview(view),
    stages: stages.map((s) => stage(view, s)),
    groups: keyed && groups(keyed),
    commits: files && commits(view, files),
    letters: stages.length > 0 && letters(view),
    revisions: p?.revisions?.length > 1 && revisions(p),
  }).map(([id, content]) => show(id, content));
  lookUp(view.look_ups && keyed ? p.name : undefined);
  document.getElementById("held").hidden = current.every(Boolean);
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

async function follow() {
  for (;;) {
    draw();
    await new Promise((resolve) => {
      setTimeout(resolve, document.hidden ? EVERY_HIDDEN : EVERY);
      document.onvisibilitychange = resolve;
    });
    view = await next(view);
  }
}

// A finger's tip stays after it is lifted, until the next touch or a scroll.
for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    pointer = { x: event.clientX, y: event.clientY };
    placeTip();
  });
}
for (const type of ["pointerleave", "pointercancel"]) {
  document.documentElement.addEventListener(type, (event) => {
    if (type === "pointercancel" || event.pointerType !== "touch") pointer = undefined;
    placeTip();
  });
}
document.addEventListener("selectionchange", () => getSelection().isCollapsed && !document.getElementById("held").hidden && draw());
document.querySelector("#held button").addEventListener("click", () => getSelection().removeAllRanges());
follow();
