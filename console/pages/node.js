// One node's GPUs side by side, with the one that the address names brought forward.

import { changed } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { fullTime, moment, naturally, number } from "../lib/format.js";
import { gpuLink, jobLink } from "../lib/links.js";
import { page, sqlPanel } from "../lib/panel.js";
import {
  PALETTE,
  colour,
  legend,
  line,
  literal,
  loadPlotly,
  plot,
  timeAxis,
  valueAxis,
} from "../lib/plot.js";
import { SIGNALS } from "../lib/signals.js";
import * as statements from "../lib/statements.js";
import { badge, table } from "../lib/table.js";
import { stepOf } from "../lib/time.js";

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
        const traces = gpus.map(({ own, index, tint }) => ({
          ...line(
            own.map((row) => [Date.parse(row.step), row[column] * scale]),
            step,
            chosen === null ? tint : index === chosen ? PALETTE[0] : colour("unallocated"),
          ),
          name: literal(`GPU ${index}`),
          zorder: Number(index === chosen),
          yhoverformat: `,.${digits}f`,
        }));
        const area = await plot(body, signal, `${caption} of each GPU over time`, traces, {
          height: 190,
          margin: { l: 68, r: 8, t: 8, b: 38 },
          hovermode: "x unified",
          xaxis: { ...timeAxis(range), nticks: 5 },
          yaxis: { ...valueAxis(unit), ...(most ? { range: [0, most * 1.04] } : { rangemode: "tozero" }) },
        });
        if (chosen === null)
          body.append(
            legend(
              area,
              gpus.map(({ index, tint }) => [`${index}`, tint]),
            ),
          );
      },
    }),
  );
  const health = sqlPanel(visit, {
    title: "GPUs",
    hint: "Each with its gravest problem in the range.",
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
          ["XIDs", (row) => number(row.xids), "number"],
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
          ["Job", jobLink],
          ["Until", (row) => moment(row.last_time), "whole"],
          ["GPU-hours", (row) => number(row.hours, 1), "number"],
          ["Idle", (row) => number(row.idle_hours, 1), "number"],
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
  loadPlotly().catch(() => "each plot reports it");

  const times = `${fullTime(range.start)} to ${fullTime(range.end)} UTC`;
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
    ...charts,
    health,
    jobs,
    xids,
  ]);
}
