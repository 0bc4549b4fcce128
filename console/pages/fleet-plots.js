// The fleet page's two plots.

import { go } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { counted, naturally, number } from "../lib/format.js";
import { amounts, heatKey, painter } from "../lib/heat.js";
import { stackPlot } from "../lib/lines.js";
import { gpuAddress, gpuName } from "../lib/links.js";
import { PALETTE, colour, plot } from "../lib/plot.js";
import { SIGNALS } from "../lib/signals.js";

/** @typedef {import("../lib/api.js").Row} Row */

/**
 * The largest teams in colours of their own, then the rest together, then what nobody held.
 * @param {Row[]} rows
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 * @param {import("../lib/time.js").Range} range
 * @param {number} step
 */
export async function teamsOverTime(rows, body, signal, range, step) {
  const steps = Math.ceil((Math.min(range.end, Date.now()) - range.start) / step);
  const borders = Array.from({ length: steps + 1 }, (_, place) =>
    Math.min(range.start + place * step, range.end),
  );
  const levels = (/** @type {Row[]} */ own) => {
    const y = Array(steps).fill(0);
    for (const { time, gpus } of own) y[Math.round((Date.parse(time) - range.start) / step)] += gpus;
    return y;
  };
  const size = (/** @type {Row[]} */ own) => own.reduce((sum, row) => sum + row.gpus, 0);
  const byTeam = Map.groupBy(rows, (row) => row.team);
  const teams = [...byTeam].filter(([team]) => team !== null).sort((a, b) => size(b[1]) - size(a[1]));
  const rest = teams.splice(PALETTE.length);
  const layers = [
    ...teams.map(([name, own], place) => ({ name, own, tint: PALETTE[place] })),
    {
      name: counted(rest.length, "other team"),
      own: rest.flatMap(([, own]) => own),
      tint: colour("no_data"),
    },
    { name: "unallocated", own: byTeam.get(null) ?? [], tint: colour("unallocated") },
  ].filter(({ own }) => own.length);
  stackPlot(
    fill(body),
    signal,
    { description: "GPU-hours by team over time", height: 252, left: 48, range },
    {
      borders,
      layers: layers.map(({ name, own, tint }) => ({ name, tint, y: levels(own) })),
      describe: (name, level) => `${name}: ${number(level, 1)}`,
    },
  );
}

/**
 * A column for each node, in as many bands as keep the cells about square.
 * @param {Row[]} rows
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 * @param {string} option
 */
export async function everyGpu(rows, body, signal, option) {
  const { caption, unit, digits, most } = SIGNALS[option];
  const nodes = [...Map.groupBy(rows, (row) => `${row.node}`)].sort(([a], [b]) => naturally(a, b));
  const bandHeight = nodes.reduce((largest, [, gpus]) => Math.max(largest, gpus.length), 0) + 1;
  const width = Math.max(body.clientWidth, 200);
  const wantedCell = Math.max(3, Math.min(22, Math.sqrt((width * 340) / (nodes.length * bandHeight))));
  const bands = Math.max(1, Math.round((nodes.length * wantedCell) / width));
  const columns = Math.max(Math.ceil(nodes.length / bands), Math.floor(width / 28));
  const cell = width / columns;
  const height = Math.ceil(nodes.length / columns) * bandHeight - 1;

  /** @type {(Row | null)[][]} */
  const grid = Array.from({ length: height }, () => Array(columns).fill(null));
  nodes.forEach(([, gpus], place) => {
    gpus.sort((a, b) => naturally(`${a.gpu_index}`, `${b.gpu_index}`));
    gpus.forEach(
      (gpu, index) => (grid[Math.floor(place / columns) * bandHeight + index][place % columns] = gpu),
    );
  });
  const z = grid.map((line) => line.map((gpu) => gpu && (gpu.value ?? NaN)));
  /** @type {(x: number, y: number) => Row | null | undefined} */
  const gpuAt = (x, y) => grid[Math.floor(y)]?.[Math.floor(x)];
  const describe = (/** @type {Row} */ gpu) => [
    h("b", {}, gpuName(gpu)),
    gpu.value === null ? "no reading" : number(gpu.value, digits, unit),
    gpu.problem ?? gpu.training_job ?? (gpu.jobs ? counted(gpu.jobs, "job") : "unallocated"),
  ];
  const values = rows.map((row) => row.value).filter((value) => value !== null);
  const [scale, blank] = [amounts(values, most), rows.length - values.length];

  const showAll = () => {
    chart.setScale("x", { min: 0, max: columns });
    chart.setScale("y", { min: 0, max: height });
  };
  const back = h("button", { type: "button", class: "back", hidden: true, click: showAll }, "Show all GPUs");
  const noteZoom = (/** @type {import("uplot")} */ { scales: { x, y } }) =>
    (back.hidden = x.min === 0 && x.max === columns && y.min === 0 && y.max === height);
  const chart = plot(
    fill(body),
    signal,
    {
      description: `${caption} of every GPU`,
      height: Math.max(24, Math.round(height * cell)),
      traces: [{ z }],
      tip: (x, y) => [gpuAt(x, y)].flatMap((gpu) => (gpu ? describe(gpu) : [])),
      click: (x, y) => [gpuAt(x, y)].forEach((gpu) => gpu && go(gpuAddress(gpu))),
    },
    {
      padding: [0, 0, 0, 0],
      scales: { x: { time: false }, y: { dir: -1, auto: false, min: 0, max: height } },
      axes: [{ show: false }, { show: false }],
      series: [{}, { paths: () => null, points: { show: false } }],
      cursor: { x: false, y: false, points: { show: false }, drag: { x: true, y: true, dist: 6 } },
      hooks: { draw: [painter(z, scale, Number, true), noteZoom] },
    },
    [
      [0, columns],
      [0, height],
    ],
  );
  body.append(
    heatKey(
      scale,
      number(scale.low, 0, unit),
      number(scale.high, 0, unit),
      blank > 0 && h("span", {}, h("i", { class: "dot bad" }), `${number(blank)} with no reading`),
      back,
      h("span", { class: "apart" }, `${counted(rows.length, "GPU")} on ${counted(nodes.length, "node")}`),
    ),
  );
}
