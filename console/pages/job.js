// One training job: its verdict, how it ran, and which of its GPUs held it back.

import { addressOf, changed } from "../lib/address.js";
import { lacksInput, sql } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes, counted, duration, fullRange, moment, number, percent } from "../lib/format.js";
import { gpuLink } from "../lib/links.js";
import { notes, notice, page, panel, sqlPanel } from "../lib/panel.js";
import { captions } from "../lib/signals.js";
import * as statements from "../lib/statements.js";
import { amount, badge, figures, table } from "../lib/table.js";
import { DAY, MINUTE, pinned, stepOf } from "../lib/time.js";
import { causesOverTime, gpusOverTime, timeline } from "./job-plots.js";

/** @typedef {import("../lib/api.js").Row} Row */
/** @typedef {import("../lib/panel.js").Visit} Visit */

const MOST_GPUS = 64;
/** How long before the range a job's start is sought. */
const LOOK_BACK = 90 * DAY;
const ABSENT = "This job held no GPU in this time range. Choose a longer one.";

/** @param {Visit} visit */
export function job(visit) {
  const { params, range } = visit;
  const own = { team: params.get("team") ?? "", job: params.get("job") ?? "" };
  const step = stepOf(range, 300);
  const verdict = sqlPanel(visit, {
    title: "Verdict",
    statement: statements.verdicts(range, own),
    empty: ABSENT,
    draw: ([row]) => h("div", { class: "verdict" }, ...row.verdict.split("\n").map(verdictLine)),
  });
  const causeStep = Math.max(5 * MINUTE, stepOf(range, 150));
  const causes = sqlPanel(visit, {
    title: "What limited it",
    hint: "Each step's share of the job's GPUs, by cause. Point at one for its evidence.",
    height: 130,
    statement: statements.jobCauses(range, causeStep, own),
    empty: ABSENT,
    draw: (rows, body, _, signal) => causesOverTime(rows, body, signal, range, causeStep),
  });
  const faultStatements = {
    Stragglers: statements.stragglers(range, own),
    Hangs: statements.hangs(range, own),
    XIDs: statements.jobXids(range, own),
  };
  const faults = faultsOf(Object.values(faultStatements), visit.signal);
  // The fault panel reports a failure, and the plots do without marks.
  const marks = faults.then(
    ({ rows }) => rows,
    () => [],
  );

  const map = sqlPanel(visit, {
    title: "GPUs over time",
    hint: `A row is a GPU; of a larger job, the ${MOST_GPUS} that differ most from the rest. Click one to open it.`,
    height: 300,
    options: ["map", captions("clock", "utilisation", "tensor_activity", "power", "temperature")],
    statement: (signal) => statements.jobGpus(range, step, own, signal, MOST_GPUS),
    empty: "This job has no such readings in this time range. Choose another kind, or a longer range.",
    draw: async (rows, body, option, signal) =>
      gpusOverTime(rows, body, signal, { range, step, option, faults: await marks }),
  });
  const lanes = {
    Utilisation: statements.jobMean(range, step, own, "utilisation"),
    Tensor: statements.jobMean(range, step, own, "tensor_activity"),
    Memory: statements.jobMean(range, step, own, "memory_used"),
    Network: statements.jobNetwork(range, step, own),
  };
  const together = panel(visit, {
    title: "Compute, memory and network",
    hint: "Means over the job's GPUs, and all that its nodes moved. Drag to zoom.",
    height: 400,
    load: async (body, signal) => {
      const { rows, warnings } = await several(Object.values(lanes), signal);
      if (rows.some((own) => own.length))
        await timeline(rows, body, signal, { range, step, faults: await marks });
      else fill(body, notice(ABSENT));
      body.append(notes(warnings), queryLinks(lanes));
    },
  });
  const report = sqlPanel(visit, {
    title: "Report",
    height: 56,
    statement: statements.jobReport(range, own),
    empty: ABSENT,
    draw: async ([row], body, _, signal) =>
      fill(body, summary(row, await startOf(row, own, range, signal), range)),
  });
  const faultList = panel(visit, {
    title: "Faults",
    width: 7,
    load: async (body) => {
      const { rows, warnings } = await faults;
      const list = rows.length ? faultTable(rows) : notice("No straggler, hang or XID.");
      fill(body, list, notes(warnings), queryLinks(faultStatements));
    },
  });
  const nodes = sqlPanel(visit, {
    title: "Nodes",
    width: 5,
    statement: statements.jobNodes(range, own),
    empty: ABSENT,
    draw: (rows) =>
      table(
        rows,
        [
          ["Node", ({ node }) => h("a", { href: addressOf("node", { node }) }, node)],
          amount("GPUs", "gpus"),
          amount("GPU-hours", "hours", 1),
          amount("Idle", "idle_hours", 1),
        ],
        4,
      ),
  });
  const subtitle = `Team ${own.team} · ${fullRange(range)}`;
  return page(own.job || "No job is named", subtitle, [
    verdict,
    causes,
    report,
    map,
    together,
    faultList,
    nodes,
  ]);
}

/**
 * The finding stands out from its evidence.
 * @param {string} line
 */
function verdictLine(line) {
  const end = line.indexOf(": ");
  return end < 0 ? h("p", {}, line) : h("p", {}, h("b", {}, line.slice(0, end)), line.slice(end));
}

/**
 * The rows of each statement. One that lacks its metric has none, and gives a warning.
 * @param {string[]} texts
 * @param {AbortSignal} signal
 */
async function several(texts, signal) {
  const ask = (/** @type {string} */ text) =>
    sql(text, signal).catch((error) => {
      if (!lacksInput(error)) throw error;
      return { rows: [], warnings: [error.message.split(";")[0]] };
    });
  const answers = await Promise.all(texts.map(ask));
  return { rows: answers.map(({ rows }) => rows), warnings: answers.flatMap(({ warnings }) => warnings) };
}

/**
 * Stragglers, hangs and XIDs in one shape, the newest first.
 * @param {string[]} texts
 * @param {AbortSignal} signal
 */
async function faultsOf(texts, signal) {
  const {
    rows: [slow, hung, xids],
    warnings,
  } = await several(texts, signal);
  /** @type {Row[]} */
  const rows = [
    ...slow.map((row) => ({
      ...row,
      kind: "straggler",
      detail: `${number(row.mhz)} MHz against the job's ${number(row.job_mhz)}`,
    })),
    ...hung.map((row) => ({
      ...row,
      kind: "hang",
      detail: `${counted(row.gpus, "GPU")} busy with no tensor work`,
    })),
    ...xids.map((row) => ({
      ...row,
      kind: `XID ${row.xid}`,
      start_time: row.time,
      detail: [row.meaning, row.action].filter(Boolean).join(": "),
    })),
  ];
  return { rows: rows.sort((a, b) => Date.parse(b.start_time) - Date.parse(a.start_time)), warnings };
}

/** @param {Row[]} rows */
function faultTable(rows) {
  return table(
    rows,
    [
      ["Fault", (row) => badge(row.kind, "bad")],
      ["GPU", (row) => row.node && gpuLink(row)],
      ["From", (row) => moment(row.start_time), "whole"],
      [
        "For",
        (row) => row.end_time && duration(Date.parse(row.end_time) - Date.parse(row.start_time)),
        "whole",
      ],
      ["Detail", (row) => row.detail],
    ],
    4,
  );
}

/**
 * For a panel that stands on several statements.
 * @param {Record<string, string>} named
 */
function queryLinks(named) {
  const links = Object.entries(named).map(([name, query]) =>
    h(
      "a",
      { href: addressOf("explore", { language: "sql", query }), "aria-label": `Explore: ${name}` },
      name,
    ),
  );
  return h("p", { class: "queries" }, "Explore:", ...links);
}

/**
 * When the job began, which may be long before the range.
 * @param {Row} report
 * @param {import("../lib/statements.js").Job} job
 * @param {import("../lib/time.js").Range} range
 * @param {AbortSignal} signal
 */
async function startOf(report, job, range, signal) {
  const first = Date.parse(report.first_time);
  if (first > range.start) return first;
  const { rows } = await sql(
    statements.jobStart({ start: first - LOOK_BACK, end: first + MINUTE }, job),
    signal,
  );
  return Date.parse(rows[0].time);
}

/**
 * @param {Row} row
 * @param {number} start
 * @param {import("../lib/time.js").Range} range
 */
function summary(row, start, range) {
  const end = Date.parse(row.last_time);
  const margin = Math.max(MINUTE, (end - start) / 20);
  const fitted = { start: start - margin, end: Math.min(range.end, end + margin) };
  const isOtherTime = start < range.start || fitted.end - fitted.start < (range.end - range.start) / 2;
  const began = `${start <= range.start - LOOK_BACK ? "before " : ""}${moment(start)}`;
  return h(
    "div",
    {},
    figures([
      ["GPUs", number(row.gpus), `on ${counted(row.nodes, "node")}`],
      ["GPU-hours", number(row.gpu_hours, 1), `${number(row.idle_gpu_hours, 1)} idle`],
      ["Utilisation", number(row.utilisation, 0, "%")],
      ["FLOP estimate", percent(row.flop_utilisation_estimate), "of peak"],
      ["Peak memory", number(row.peak_memory_gib, 1, " GiB")],
      ["Sent", row.sent_gb === null ? number(null) : bytes(row.sent_gb * 1e9)],
      ["Energy", number(row.energy_kwh, 0, " kWh")],
      [
        "Restarts",
        number(row.restarts),
        row.pending_pods ? `${counted(row.pending_pods, "pod")} waited` : undefined,
      ],
    ]),
    h(
      "p",
      {},
      `It ran from ${began} to ${end < range.end ? moment(end) : "the range's end"}. `,
      isOtherTime && h("a", { href: changed(pinned(fitted)) }, "Zoom to that"),
    ),
  );
}
