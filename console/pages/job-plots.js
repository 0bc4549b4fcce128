// The job page's plots. They have the same margins, so that their times line up.

import { go } from "../lib/address.js";
import { CAUSES } from "../lib/causes.js";
import { fill, h } from "../lib/dom.js";
import { fullTime, naturally, number } from "../lib/format.js";
import { departures, heatKey, painter } from "../lib/heat.js";
import { linePlot, stackPlot } from "../lib/lines.js";
import { gpuAddress, gpuName } from "../lib/links.js";
import { PALETTE, legend, overTime, plot } from "../lib/plot.js";
import { SIGNALS } from "../lib/signals.js";

/** @typedef {import("../lib/api.js").Row} Row */
/** @typedef {import("../lib/time.js").Range} Range */
/** @typedef {{ range: Range, step: number, faults: Row[] }} Setting */

const [LEFT, TOP, BOTTOM] = [104, 20, 38];
const MOST_MARKS = 50;
const LONGEST_NAME = 15;

/**
 * How far across a plot a time lies, in percent.
 * @param {string} time
 * @param {Range} range
 */
function across(time, { start, end }) {
  return 100 * Math.max(0, Math.min(1, (Date.parse(time) - start) / (end - start)));
}

/**
 * A fault's time, from the top of a plot to its bottom, or around one row of it.
 * @param {Row} fault
 * @param {Range} range
 * @param {[number, number]} [row] Its number, and that of all rows.
 */
function band({ start_time: start, end_time: end }, range, row) {
  const [left, right] = [start, end ?? start].map((time) => across(time, range));
  const [top, height] = row && end ? [(100 * row[0]) / row[1], 100 / row[1]] : [0, 100];
  const style = `left: ${left}%; width: ${right - left}%; top: ${top}%; height: ${height}%`;
  return h("div", { class: `band ${!end ? "instant" : row ? "outline" : ""}`, style });
}

/**
 * Marks above a plot, which name their faults under the pointer.
 * @param {Row[]} faults
 * @param {Range} range
 */
function flags(faults, range) {
  return faults.map((fault, place) => {
    const title = [fault.kind, fault.node && gpuName(fault), fault.detail].filter(Boolean).join(", ");
    const style = `left: ${across(fault.start_time, range)}%`;
    // Names would overlap, so only the oldest, with nothing to its left, shows its own.
    return h("span", { class: "flag", title, style }, place === faults.length - 1 ? `${fault.kind} ▼` : "▼");
  });
}

/**
 * @param {Row[]} rows
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 * @param {Range} range
 * @param {number} step
 */
export async function causesOverTime(rows, body, signal, range, step) {
  const byTime = Map.groupBy(rows, (row) => Date.parse(row.time));
  const borders = [...new Set([...byTime.keys()].flatMap((time) => [time, time + step]))].sort(
    (a, b) => a - b,
  );
  /** @type {(cause: string, place: number) => Row | undefined} */
  const rowAt = (cause, place) => byTime.get(borders[place])?.find((row) => row.cause === cause);
  const layers = Object.entries(CAUSES)
    .filter(([cause]) => rows.some((row) => row.cause === cause))
    .map(([name, tint]) => ({
      name,
      tint,
      y: borders.map((_, place) => 100 * (rowAt(name, place)?.share ?? 0)),
    }));
  /** @type {(name: string, share: number, place: number) => Node} */
  const describe = (name, share, place) =>
    h("span", {}, h("b", {}, name), `, ${number(share, 0, "%")}: ${rowAt(name, place)?.evidence}`);
  const frame = { description: "What limited the job over time", height: 106, left: LEFT, range };
  stackPlot(fill(body), signal, frame, { borders, layers, describe, isPercent: true });
}

/**
 * @param {Row[][]} answers Of utilisation, tensor activity, memory and network.
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 * @param {Setting} setting
 */
export async function timeline(
  [utilisation, tensor, memory, network],
  body,
  signal,
  { range, step, faults },
) {
  const all = [
    { name: "Utilisation", rows: utilisation, column: "utilisation", scale: 1, lane: "Compute" },
    { name: "Tensor activity", rows: tensor, column: "tensor_activity", scale: 100, lane: "Compute" },
    { name: "Memory used", rows: memory, column: "memory_used", scale: 1 / 1024, lane: "Memory" },
    { name: "Sent", rows: network, column: "sent", scale: 1e-9, lane: "Network" },
    { name: "Received", rows: network, column: "received", scale: 1e-9, lane: "Network" },
  ]
    .map(({ name, rows, column, scale, lane }, place) => {
      /** @type {[number, number | null][]} */
      const points = rows.map((row) => [
        Date.parse(row.step),
        row[column] === null ? null : row[column] * scale,
      ]);
      return { name, lane, points, tint: PALETTE[place] };
    })
    .filter(({ points }) => points.length);
  const lanes = Object.entries({ Compute: "%", Memory: " GiB", Network: " GB/s" }).filter(([label]) =>
    all.some(({ lane }) => lane === label),
  );
  const marked = faults.slice(0, MOST_MARKS);
  fill(body);
  const plots = lanes.map(([label, unit], place) => {
    const [top, hidesTimes] = [place ? 8 : TOP, place < lanes.length - 1];
    const height = 92 + top + (hidesTimes ? 8 : BOTTOM);
    const frame = {
      description: `${label} of the job over time`,
      height,
      left: LEFT,
      top,
      range,
      hidesTimes,
    };
    const [lines, most] = [all.filter(({ lane }) => lane === label), unit === "%" ? 100 : undefined];
    const format = (/** @type {number} */ value) => number(value, 1, unit);
    const drawn = linePlot(body, signal, frame, { lines, step, unit, most, label, format });
    drawn.chart.over.append(
      ...marked.map((fault) => band(fault, range)),
      ...flags(place ? [] : marked, range),
    );
    return drawn;
  });
  body.append(legend(all, (alone) => plots.forEach(({ show }) => show(alone))));
}

/**
 * @param {Row[]} rows
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 * @param {Setting & { option: string }} setting
 */
export async function gpusOverTime(rows, body, signal, { range, step, faults, option }) {
  const { caption, unit, scale, digits } = SIGNALS[option];
  const ofGpus = [...Map.groupBy(rows, (row) => row.gpu).values()].sort(([a], [b]) =>
    naturally(gpuName(a), gpuName(b)),
  );
  const gpus = ofGpus.map(([gpu]) => gpu);
  const first = Math.floor(range.start / step) * step;
  const z = ofGpus.map((own) => {
    const values = Array(Math.ceil((range.end - first) / step)).fill(null);
    for (const row of own) values[(Date.parse(row.step) - first) / step] = row.value * scale;
    return values;
  });
  const shades = departures(rows.map((row) => row.value * scale));
  const rowHeight = Math.max(5, Math.min(20, 280 / gpus.length));
  const tip = (/** @type {number} */ time, /** @type {number} */ y) => {
    const [row, column] = [Math.floor(y), Math.floor((time - first) / step)];
    if (typeof z[row]?.[column] !== "number") return [];
    return [
      h("b", {}, gpuName(gpus[row])),
      number(z[row][column], digits, unit),
      fullTime(first + column * step),
    ];
  };
  const description = `${caption} of the job's GPUs over time`;
  const height = Math.round(gpus.length * rowHeight) + TOP + BOTTOM;
  const options = overTime(
    { description, height, left: LEFT, top: TOP, range },
    { splits: [] },
    { dir: -1, range: [0, gpus.length] },
  );
  const draw = [painter(z, shades, (column) => first + column * step, false)];
  const chart = plot(
    fill(body),
    signal,
    { description, height, traces: [{ z }], tip, click: (_, y) => go(gpuAddress(gpus[Math.floor(y)])) },
    {
      ...options,
      series: [{}, { paths: () => null, points: { show: false } }],
      hooks: { ...options.hooks, draw },
    },
    [
      [range.start, range.end],
      [0, gpus.length],
    ],
  );

  const marked = faults.slice(0, MOST_MARKS);
  const rowOf = (/** @type {Row} */ fault) => gpus.findIndex(({ gpu }) => gpu === fault.gpu);
  const faulty = new Set(marked.map(rowOf));
  const label = (/** @type {number} */ row) => {
    const [name, style] = [gpuName(gpus[row]), `top: ${(100 * (row + 0.5)) / gpus.length}%`];
    const text = name.length > LONGEST_NAME ? `…${name.slice(1 - LONGEST_NAME)}` : name;
    return h("span", { class: faulty.has(row) ? "row-name faulty" : "row-name", style }, text);
  };
  chart.over.append(
    ...rowsToLabel(gpus, faulty, Math.ceil(13 / rowHeight)).map(label),
    ...marked.map((fault) => band(fault, range, rowOf(fault) < 0 ? undefined : [rowOf(fault), gpus.length])),
    ...flags(marked, range),
  );
  const key = marked.length > 0 && h("span", {}, h("i", { class: "dot bad" }), "fault");
  const median = h("span", {}, `Grey is the median, ${number((shades.low + shades.high) / 2, 0, unit)}`);
  body.append(heatKey(shades, "lower", "higher", median, key));
}

/**
 * As many as fit: first the faulty GPUs, then each node's first, then any.
 * @param {Row[]} gpus
 * @param {Set<number>} faulty
 * @param {number} spacing In rows.
 */
function rowsToLabel(gpus, faulty, spacing) {
  const all = gpus.map((_, row) => row);
  const firsts = all.filter((row) => gpus[row].node !== gpus[row - 1]?.node);
  /** @type {number[]} */
  const chosen = [];
  for (const row of [...faulty, ...firsts, ...(spacing === 1 ? all : [])]) {
    if (row >= 0 && chosen.every((other) => Math.abs(other - row) >= spacing)) chosen.push(row);
  }
  return chosen;
}
