// One pipeline's notices, stages, key groups, commits and dead letters.

import { heatMap, lagChart, rateChart } from "./charts.js";
import { bytes, count, exact, h, prose, rate, span, stamp } from "./dom.js";
import { age, badge, card, notice, table, words } from "./parts.js";

const STAGES = { files: "Files", keyed: "Keyed state" };
const LOW_HEADROOM = 0.75; // used, as in the alert

const size = (n) => h("span", { "data-tip": count(n, "byte") }, bytes(n));

export function about(view) {
  const p = view.pipeline;
  return p.stages.length > 0 && h("p", "Reads ", h("code", p.source), ` · ${p.phase} · last sequence ${exact(p.last)} · created ${age(view, p.created)} ago`,
    p.stop !== undefined && p.phase === "open" && ` · ends after sequence ${exact(p.stop)}`,
    p.requires && ` · requires ${p.requires.join(", ")}`);
}

export function notices(view) {
  const p = view.pipeline;
  return [
    p.halt && notice("halted", `Halted ${age(view, p.halt.time)} ago${p.halt.role ? ` by the ${p.halt.role}` : ""}`, p.halt.reason, p.halt.remedy),
    p.barrier && notice("paused", p.barrier.reached ? "Paused" : `Stopping for ${p.barrier.for === "export" ? "an" : "a"} ${p.barrier.for}`, p.barrier.text, !p.halt && p.barrier.remedy),
    p.error && notice("unknown", "This pipeline cannot be read", p.error),
    p.stages.map((s) => s.problems.map((problem) => notice(s.health,
      `${STAGES[s.name]}: ${words(s.health)}${problem.since ? ` for ${age(view, problem.since)}` : ""}`, problem.text, problem.remedy))),
  ];
}

function headroom({ used, messages, bytes: room, seconds }) {
  const left = [messages !== undefined && count(messages, "message"), room !== undefined && bytes(room), seconds !== undefined && span(seconds)];
  return h(used > LOW_HEADROOM ? "span.warning" : "span",
    `${exact(100 * (1 - used))}%: ${left.filter(Boolean).join(" or ")} until the source's limits remove what is unread`);
}

function gaps(all) {
  const range = (g) => (g.first === g.last ? exact(g.first) : `${exact(g.first)}–${exact(g.last)}`);
  return h("div.gaps", h("span.warning", `${count(all.reduce((sum, g) => sum + g.missing, 0), "message")} removed unread`), ", at ", all.map(range).join("; "));
}

export function stage(view, s) {
  const figure = (label, value, note, alarm) => h(alarm ? "div.alarm" : "div", h("dt", label), h("dd", value), h("dd.note", note));
  const fact = (label, ...value) => value[0] && [h("dt", label), h("dd", value)];
  const { files, keyed } = s;
  const samples = view.samples[s.name] ?? [];
  const now = Date.parse(view.read);
  return card(STAGES[s.name], badge(s.health),
    h("dl.figures",
      figure("Rate", rate(s.rate), "records/s"),
      figure("Lag", s.health === "unknown" ? "?" : span(s.lag_seconds), count(s.lag, "message")),
      figure("Records", exact(s.records), files ? `in ${count(files.bundles, "bundle")}` : `on ${count(keyed.keys, "key")}`),
      figure("Dead letters", exact(s.dead_letters), s.dead_letters > 0 ? `${exact(s.pending)} pending` : "none", s.pending > 0)),
    h("div.charts", rateChart(samples, now), lagChart(samples, now)),
    h("dl.facts",
      fact("Duplicates", s.duplicates > 0 && exact(s.duplicates)),
      fact("Filtered", s.filtered > 0 && exact(s.filtered)),
      fact("Exploded", s.exploded > 0 && `${exact(s.exploded)} more than were read`),
      fact("Empty", s.empty > 0 && count(s.empty, "message")),
      files && [
        fact("Target", h("code", files.to)),
        fact("Committed", `${count(files.files, "file")}, `, size(files.bytes), `, in ${count(files.commits, "commit")}`),
        fact("Table", files.table && `${count(files.table.records, "record")} in ${count(files.table.files, "file")}`),
        fact("Snapshot", files.table && `${files.table.snapshot}, ${age(view, files.table.time)} ago`),
        fact("Upkeep", files.upkeep && `fails, and is tried again: ${files.upkeep}`),
        fact("Unfilled", files.unfilled && `no record has had a value for ${files.unfilled.join(", ")}`),
        fact("Watermark", s.health !== "done" && files.watermark && `${stamp(files.watermark)} UTC, ${age(view, files.watermark)} ago`),
      ],
      keyed && [
        fact("Key", h("code", keyed.key)),
        fact(keyed.handler ? "Handler" : "Aggregate", h("code", keyed.handler ?? keyed.aggregate)),
        fact("Added", Object.entries(keyed.counted_from ?? {}).map(([label, seq]) => `${label} counts from sequence ${exact(seq)}`).join("; ")),
        fact("Outputs", keyed.outputs > 0 && exact(keyed.outputs)),
        fact("Watermark", s.health !== "done" && keyed.watermark && `${stamp(keyed.watermark)} UTC, ${age(view, keyed.watermark)} ago`),
        fact("Late", keyed.late > 0 && exact(keyed.late)),
        fact("Misaligned", keyed.misaligned > 0 ? `${exact(keyed.misaligned)}, of which ${exact(keyed.dropped)} dropped` : s.health !== "halted" && "none"),
      ],
      fact("Settling", s.settling && `${count(s.settling, "dead letter")} replayed or discarded, which the stage has yet to take`),
      fact("Headroom", s.headroom && headroom(s.headroom)),
      fact("Began", s.start && `at sequence ${exact(s.start)}; older messages expired before it had started`),
      fact("Gaps", s.gaps && gaps(s.gaps)),
      fact("Waiting", s.waiting && prose(s.waiting))));
}

export function groups(keyed) {
  const skew = [
    keyed.group_skew > 0 && `group ${keyed.hottest_group} has ${keyed.group_skew.toFixed(1)}× the mean load`,
    keyed.workers.length > 1 && keyed.worker_skew > 0 && `the busiest worker ${keyed.worker_skew.toFixed(1)}×`,
  ];
  return card("Key groups", h("span.note", skew.filter(Boolean).join(", ")), heatMap(keyed));
}

export function commits(view, files) {
  const { commits: rows = [], commit_error: error } = view.recent;
  const least = (c) => (c.partial ? "≥ " : "");
  const none = files.commits > 0 ? "None is left to show."
    : files.window_seconds ? "None yet. Files are committed when their window closes." : "None yet. Files are committed when the pipeline ends.";
  return card("Recent commits", null,
    error && h("p.failure", error),
    rows.length === 0 ? !error && h("p.none", none) : table("commits", ["Commit", "Window (UTC)", "Files", "Records", "Size", "Age"], rows.map((c) => ({
      tip: c.name && `${c.name}${c.files > 1 ? ` and ${exact(c.files - 1)} more` : ""}`,
      cells: [
        exact(c.commit), [h("span", c.window_start ? stamp(c.window_start) : "global"), c.pane > 0 && [" ", h("span.tag", `pane ${c.pane}`)]],
        least(c) + exact(c.files), least(c) + exact(c.records), [least(c), size(c.bytes)], age(view, c.time),
      ],
    }))));
}

export const revisions = (p) => card("Revisions", null, table("revisions", ["Changed", "Revision", "From sequence", "Since (UTC)"],
  p.revisions.toReversed().map((r) => ({
    cells: [r.changed?.join(", ") ?? "as created", exact(r.number), exact(r.first), r.pending ? "pending" : stamp(r.time)],
  }))));

export function letters(view) {
  const { dead_letters: rows = [], dead_letter_error: error } = view.recent;
  const p = view.pipeline;
  const causes = p.stages.flatMap((s) => s.causes.map((c) => ({ ...c, stage: s.name }))).sort((a, b) => b.count - a.count);
  const any = p.stages.some((s) => s.dead_letters > 0);
  return card("Dead letters", any && h("code.note", `millrace dead-letters ${p.name}`),
    !any && h("p.none", "None."),
    causes.length > 0 && h("ul.causes", causes.map((c) => h("li", h("b", exact(c.count)), h("span", prose(c.cause)), h("span.tag", c.stage)))),
    error && h("p.failure", error),
    rows.length > 0 && h("ul.letters", { tabindex: "0", "aria-label": "Recent dead letters" }, rows.map((l) => h("li",
      h("div", h("span", prose(l.reason)), h("span.note", `${l.stage} · ${l.place}`)), h("pre", l.data)))));
}
