// The first page: where the GPU-hours go, and what needs a look.

import { addressOf, go } from "../lib/address.js";
import { lacksInput } from "../lib/api.js";
import { causeName } from "../lib/causes.js";
import { h } from "../lib/dom.js";
import { duration, fullRange, moment, number, percent } from "../lib/format.js";
import { gpuLink, gpuName, jobAddress, jobLink } from "../lib/links.js";
import { notice, page, sqlPanel } from "../lib/panel.js";
import { captions } from "../lib/signals.js";
import * as statements from "../lib/statements.js";
import { amount, badge, bar, figures, table } from "../lib/table.js";
import { DAY, MINUTE, stepOf, tail } from "../lib/time.js";
import { everyGpu, teamsOverTime } from "./fleet-plots.js";
import { noGpus } from "./welcome.js";

/** @typedef {import("../lib/api.js").Row} Row */

/** @param {import("../lib/panel.js").Visit} visit */
export function fleet(visit) {
  const { range } = visit;
  const [lastDay, step] = [tail(range, DAY), stepOf(range, 100)];
  const lately = lastDay.start > range.start ? "In the range's last day. " : "";
  const finder = find();
  /** @type {PromiseWithResolvers<Row[]>} */
  const faulty = Promise.withResolvers();

  const overTime = sqlPanel(visit, {
    title: "GPU-hours by team",
    hint: "GPU-hours held in each hour. Drag to zoom.",
    width: 7,
    height: 280,
    statement: statements.gpuHoursOverTime(range, step),
    empty: "No GPU reported in this range.",
    draw: (rows, body, _, signal) => teamsOverTime(rows, body, signal, range, step),
    failed: async (error) => {
      if (lacksInput(error, "utilisation"))
        shown.replaceWith(await noGpus(visit, /** @type {Error} */ (error).message));
    },
  });
  const hours = sqlPanel(visit, {
    title: "Where the hours went",
    hint: "Idle is held by a job, and unused.",
    width: 5,
    height: 280,
    statement: statements.gpuHours(range),
    empty: "No GPU reported in this range.",
    draw: hoursByTeam,
  });
  const winnable = sqlPanel(visit, {
    title: "Jobs with the most to win",
    hint: `${lately}By the GPU-hours in which they waited, idled, hung or lost work.`,
    statement: statements.verdicts(lastDay),
    empty: "No job held a GPU. Jobs are known by their pod or Slurm labels: see docs/fleet.md.",
    draw: (rows) => {
      rows.forEach((row) => finder.offer(`${row.training_job} (${row.team})`, () => jobAddress(row)));
      const wasteful = rows.filter((row) => row.winnable_gpu_hours > 0);
      if (!wasteful.length) return notice("No job waited or lost time.");
      return table(
        wasteful,
        [
          ["Job", jobLink, undefined, "training_job"],
          ["Mostly", (row) => h("span", {}, causeName(row.cause), ` ${percent(row.share)}`)],
          amount("GPU-hours to win", "winnable_gpu_hours", 1),
          ["Of its hours", (row) => percent(row.winnable_gpu_hours / row.gpu_hours), "number"],
          amount("Lost to failures and stragglers", "lost_gpu_hours", 1),
        ],
        5,
      );
    },
  });
  const stragglers = sqlPanel(visit, {
    title: "Stragglers",
    hint: `${lately}GPUs that slow their job.`,
    width: 6,
    statement: statements.stragglers(lastDay),
    empty: "No GPU lagged behind its job.",
    draw: (rows) =>
      table(
        rows,
        [
          ["Job", (row) => h("span", {}, jobLink(row), spell(row))],
          ["GPU", gpuLink],
          ["Clock", (row) => badge(`−${percent(1 - row.mhz / row.job_mhz)}`, "bad"), "number"],
        ],
        3,
      ),
  });
  const hangs = sqlPanel(visit, {
    title: "Hung jobs",
    hint: `${lately}Busy, with no tensor work.`,
    width: 6,
    statement: statements.hangs(lastDay),
    empty: "No job hung.",
    draw: (rows) =>
      table(rows, [["Job", (row) => h("span", {}, jobLink(row), spell(row))], amount("GPUs", "gpus")], 3),
  });
  const map = sqlPanel(visit, {
    title: "Every GPU",
    hint: "A column is a node, in the range's last 5 minutes. Drag to zoom, and click a GPU to open it.",
    width: 7,
    height: 200,
    options: ["map", captions("utilisation", "power", "temperature")],
    statement: (signal) => statements.everyGpu(tail(range, 5 * MINUTE), signal),
    empty: "No GPU reported in the range's last 5 minutes. Choose an earlier end, and check the exporters.",
    draw: async (rows, body, option, signal) => {
      const reporting = new Set(rows.map(gpuName));
      const silent = (await faulty.promise).filter((fault) => !reporting.has(gpuName(fault)));
      const all = [...rows, ...silent.map((fault) => ({ ...fault, value: null, jobs: null }))];
      all.forEach((/** @type {Row} */ { node }) => finder.offer(node, () => addressOf("node", { node })));
      return everyGpu(all, body, signal, option);
    },
  });
  const faults = sqlPanel(visit, {
    title: "Open faults",
    hint: "At the end of the range.",
    width: 5,
    statement: statements.openFaults(range),
    empty: "No GPU has an open fault.",
    loaded: faulty.resolve,
    failed: () => faulty.resolve([]),
    draw: (rows) =>
      table(
        rows,
        [
          ["GPU", gpuLink],
          [
            "Problem",
            (row) =>
              h(
                "span",
                {},
                row.problem,
                row.xid !== null && h("small", {}, `XID ${row.xid} since ${moment(row.since)}`),
              ),
          ],
          ["To do", (row) => row.action && badge(row.action, "bad")],
        ],
        5,
      ),
  });

  const subtitle = fullRange(range);
  const shown = page(
    "Fleet",
    subtitle,
    [overTime, hours, winnable, stragglers, hangs, map, faults],
    finder.element,
  );
  return shown;
}

/** @param {Row} row */
function spell({ start_time: start, end_time: end }) {
  return h("small", {}, `${duration(Date.parse(end) - Date.parse(start))} from ${moment(start)}`);
}

/** @param {Row[]} rows */
function hoursByTeam(rows) {
  const sum = (/** @type {string} */ column) => rows.reduce((total, row) => total + row[column], 0);
  /** @type {(caption: string, column: string) => [string, string, string, string]} */
  const share = (caption, column) => [
    caption,
    number(sum(column)),
    percent(sum(column) / sum("total")),
    column,
  ];
  const teams = rows.filter((row) => row.team !== null).sort((a, b) => b.idle - a.idle);
  const largest = Math.max(...teams.map((row) => row.total));
  return h(
    "div",
    {},
    figures([
      share("Active", "active"),
      share("Idle", "idle"),
      share("Unallocated", "unallocated"),
      share("No data", "no_data"),
    ]),
    teams.length > 0 &&
      table(
        teams,
        [
          ["Team", (row) => row.team, undefined, "team"],
          ["", ({ active, idle, no_data }) => bar({ active, idle, no_data }, largest)],
          amount("Active", "active", 1),
          amount("Idle", "idle", 1),
        ],
        6,
      ),
  );
}

/** A way to every node and job that needs no pointer. It suggests what the panels have shown. */
function find() {
  const MOST_SUGGESTIONS = 20;
  /** @type {Map<string, () => string>} */
  const places = new Map();
  const suggestions = h("datalist", { id: "places" });
  const matching = () =>
    [...places.keys()].filter((name) => name.toLowerCase().includes(field.value.trim().toLowerCase()));
  const input = () => {
    suggestions.replaceChildren(
      ...matching()
        .slice(0, MOST_SUGGESTIONS)
        .map((value) => h("option", { value })),
    );
  };
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    go(places.get(field.value)?.() ?? addressOf("search", { name: field.value.trim() }));
  };
  const label = "Find a node or job";
  const field = h("input", {
    type: "search",
    list: "places",
    placeholder: label,
    "aria-label": label,
    required: true,
    input,
  });
  return {
    element: h("form", { role: "search", submit }, field, suggestions),
    offer: places.set.bind(places),
  };
}
