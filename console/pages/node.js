// One node's GPUs side by side, with the one that the address names brought forward.

import { changed } from "../lib/address.js";
import { sql } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { fullRange, moment, naturally, number } from "../lib/format.js";
import { linePlot } from "../lib/lines.js";
import { gpuLink, jobLink } from "../lib/links.js";
import { page, sqlPanel } from "../lib/panel.js";
import { PALETTE, colour, legend } from "../lib/plot.js";
import { SIGNALS } from "../lib/signals.js";
import * as statements from "../lib/statements.js";
import { amount, badge, table } from "../lib/table.js";
import { MINUTE, pinned, stepOf } from "../lib/time.js";

const ABSENT = "This node has no such readings in this time range. Choose a longer one.";

/** @param {import("../lib/panel.js").Visit} visit */
export function node(visit) {
  const { params, range } = visit;
  const [name, chosen, step] = [params.get("node") ?? "", params.get("gpu"), stepOf(range, 300)];

  const charts = Object.entries(SIGNALS).map(([column, { caption, unit, scale, digits, most }]) =>
    sqlPanel(visit, {
      title: caption,
      width: 4,
      height: 200,
      statement: statements.nodeGpus(range, step, name, column),
      empty: ABSENT,
      draw: async (rows, body, _, signal) => {
        const gpus = [...Map.groupBy(rows, (row) => row.gpu).values()]
          .sort(([a], [b]) => naturally(`${a.gpu_index}`, `${b.gpu_index}`))
          .map((own, place) => ({
            own,
            index: own[0].gpu_index ?? own[0].gpu,
            tint: PALETTE[place % PALETTE.length],
          }));
        const lines = gpus
          .sort((a, b) => Number(a.index === chosen) - Number(b.index === chosen))
          .map(({ own, index, tint }) => ({
            name: `GPU ${index}`,
            tint: chosen === null ? tint : index === chosen ? PALETTE[0] : colour("unallocated"),
            points: own.map(
              (row) => /** @type {[number, number]} */ ([Date.parse(row.step), row[column] * scale]),
            ),
          }));
        const { show } = linePlot(
          fill(body),
          signal,
          { description: `${caption} of each GPU over time`, height: 190, left: 72, range },
          { lines, step, unit, most, format: (value) => number(value, digits, unit) },
        );
        if (chosen === null) body.append(legend(lines, show));
      },
    }),
  );
  const faults = sqlPanel(visit, {
    title: "Open faults",
    hint: "At the end of the range, whenever they began.",
    height: 64,
    statement: statements.openFaults(range, name),
    empty: "No GPU here has an open fault.",
    draw: async (rows, body, _, signal) => fill(body, await faultTable(rows, name, signal)),
  });
  const health = sqlPanel(visit, {
    title: "GPUs",
    hint: "Each with its gravest problem in the range, or else its open fault.",
    statement: statements.nodeHealth(range, name),
    empty: ABSENT,
    draw: (rows) =>
      table(
        rows,
        [
          ["GPU", gpuLink],
          ["Problem", (row) => badge(row.problem ?? "none", row.problem ? "bad" : "good")],
          ["Model", (row) => row.model, "whole"],
          ["Id", (row) => h("span", { class: "muted" }, row.gpu), "whole"],
          amount("XIDs", "xids"),
          ["Peak", (row) => number(row.peak_celsius, 0, " °C"), "number"],
          ["Last seen", (row) => moment(row.last_time), "number"],
        ],
        16,
      ),
  });
  const jobs = sqlPanel(visit, {
    title: "Jobs",
    width: 6,
    statement: statements.nodeJobs(range, name),
    empty: "No job ran here in this time range.",
    draw: (rows) =>
      table(
        rows,
        [
          ["Job", jobLink, undefined, "training_job"],
          ["Until", (row) => moment(row.last_time), "whole"],
          amount("GPU-hours", "hours", 1),
          amount("Idle", "idle_hours", 1),
        ],
        5,
      ),
  });
  const xids = sqlPanel(visit, {
    title: "XID errors",
    width: 6,
    statement: statements.nodeXids(range, name),
    empty: "No XID in this time range.",
    draw: (rows) =>
      table(
        rows,
        [
          ["Time", (row) => moment(row.time), "whole"],
          ["GPU", gpuLink],
          ["Error", (row) => h("span", {}, `XID ${row.xid}`, h("small", {}, row.meaning))],
          ["To do", (row) => row.action],
        ],
        5,
      ),
  });

  const times = fullRange(range);
  const subtitle =
    chosen === null
      ? times
      : h(
          "span",
          {},
          "In blue, against the rest of ",
          h("a", { href: changed({ gpu: null }) }, name),
          ` · ${times}`,
        );
  return page(chosen === null ? name || "No node is named" : `${name} · GPU ${chosen}`, subtitle, [
    faults,
    ...charts,
    health,
    jobs,
    xids,
  ]);
}

/**
 * Each fault with the jobs that held its GPU when it began.
 * @param {import("../lib/api.js").Row[]} faults
 * @param {string} name The node's.
 * @param {AbortSignal} signal
 */
async function faultTable(faults, name, signal) {
  const around = (/** @type {string} */ time, /** @type {number} */ before, /** @type {number} */ after) => ({
    start: Date.parse(time) - before * MINUTE,
    end: Date.parse(time) + after * MINUTE,
  });
  const onsets = [...new Set(faults.map((fault) => fault.since).filter(Boolean))];
  const answers = await Promise.all(
    onsets.map((time) => sql(statements.nodeHolds(around(time, 2, 1), name), signal)),
  );
  const jobs = (/** @type {import("../lib/api.js").Row} */ { gpu, since }) => {
    const holds = answers[onsets.indexOf(since)]?.rows.filter((hold) => hold.gpu === gpu) ?? [];
    return h("span", {}, ...holds.map((hold) => h("div", {}, jobLink(hold, pinned(around(since, 60, 30))))));
  };
  return table(faults, [
    ["GPU", gpuLink],
    ["Problem", (row) => h("span", {}, row.problem, row.xid !== null && h("small", {}, `XID ${row.xid}`))],
    ["Since", (row) => moment(row.since), "whole"],
    ["To do", (row) => row.action && badge(row.action, "bad")],
    ["Jobs that it hit", jobs],
  ]);
}
