// Plots of values over time: lines, and layers stacked on one another.

import uPlot from "uplot";

import { h } from "./dom.js";
import { fullTime } from "./format.js";
import { dot, legend, overTime, plot, valueAxis } from "./plot.js";

/** @typedef {import("./plot.js").Frame} Frame */
/** @typedef {{ name: string, tint: string, points: [number, number | null][] }} Line Its points are in order. */

/**
 * A line's points, with a gap where more than `step` lies between two, and the times of those that stand alone.
 * @param {Line} line
 * @param {number} step
 */
function broken({ name, tint, points }, step) {
  /** @type {[number[], (number | null)[]]} */
  const [x, y] = [[], []];
  points.forEach(([time, value], place) => {
    x.push(time);
    y.push(value);
    if (points[place + 1]?.[0] - time > 1.5 * step) {
      x.push(time + step);
      y.push(null);
    }
  });
  const isSet = (/** @type {number} */ place) => typeof y[place] === "number";
  const lone = new Set(x.filter((_, place) => isSet(place) && !isSet(place - 1) && !isSet(place + 1)));
  return { name, tint, x, y, lone };
}

/**
 * The place of the time that is nearest.
 * @param {number[]} times
 * @param {number} time
 */
function nearest(times, time) {
  let [low, high] = [0, times.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle;
    else high = middle;
  }
  return time - times[low] <= times[high] - time ? low : high;
}

/**
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 * @param {Frame} frame
 * @param {object} spec
 * @param {Line[]} spec.lines The later ones lie on top.
 * @param {number} spec.step
 * @param {(value: number) => string} spec.format
 * @param {string} [spec.unit] With it, the values' axis starts at zero and the tip names all lines, not the nearest.
 * @param {number} [spec.most]
 * @param {string} [spec.label]
 */
export function linePlot(parent, signal, frame, { lines, step, format, unit, most, label }) {
  const traces = lines.map((line) => broken(line, step));
  const data = traces.length ? uPlot.join(traces.map(({ x, y }) => [x, y])) : [[]];
  /** @type {uPlot.Range.Function} */
  const fromZero = (_, least, greatest) => [Math.min(0, least ?? 0), 1.04 * (most ?? (greatest || 1))];
  const options = overTime(
    frame,
    valueAxis(unit ?? "", label),
    unit === undefined ? {} : { range: fromZero },
  );
  /** @type {uPlot.Series[]} */
  const series = traces.map(({ tint, lone }) => {
    const places = lone.size ? [...data[0]].flatMap((time, place) => (lone.has(time) ? place : [])) : null;
    return { stroke: tint, width: 1.6, points: { show: false, size: 5, fill: tint, filter: () => places } };
  });

  /** @type {import("./plot.js").Picture["tip"]} */
  const tip = (time, value, chart) => {
    const REACH = 40;
    const distance = (/** @type {number} */ x) =>
      Math.abs(chart.valToPos(x, "x") - chart.valToPos(time, "x"));
    const near = traces.flatMap(({ name, tint, x, y }, number) => {
      const place = nearest(x, time);
      const isNear = chart.series[number + 1].show && distance(x[place]) < REACH;
      return isNear && y[place] !== null ? { name, tint, x: x[place], y: y[place] } : [];
    });
    if (unit === undefined) near.sort((a, b) => Math.abs(a.y - value) - Math.abs(b.y - value)).splice(1);
    const named = near.map(({ name, tint, y }) =>
      h("span", {}, dot(tint), h("b", {}, format(y)), ` ${name}`),
    );
    return near.length ? [fullTime(near[0].x), ...named] : [];
  };
  const chart = plot(
    parent,
    signal,
    { ...frame, traces: traces.map(({ name, y }) => ({ name, y })), tip },
    { ...options, series: [{}, ...series] },
    /** @type {uPlot.AlignedData} */ (data),
  );
  const show = (/** @type {string | null} */ alone) =>
    lines.forEach(({ name }, place) => chart.setSeries(place + 1, { show: (alone ?? name) === name }));
  return { chart, show };
}

/**
 * Adds the plot and its key.
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 * @param {Frame} frame
 * @param {object} spec
 * @param {number[]} spec.borders The times between which a layer keeps one level.
 * @param {{ name: string, tint: string, y: number[] }[]} spec.layers From the bottom.
 * @param {(name: string, level: number, place: number) => import("./dom.js").Child} spec.describe
 * @param {boolean} [spec.isPercent]
 */
export function stackPlot(parent, signal, frame, { borders, layers, describe, isPercent }) {
  // Each layer is filled down to zero, so the highest is drawn first.
  const stacked = (/** @type {string | null} */ alone) => {
    let sums = borders.map(() => 0);
    const tops = layers.map(({ name, y }) =>
      (alone ?? name) === name ? (sums = sums.map((sum, place) => sum + (y[place] ?? 0))) : sums,
    );
    return /** @type {uPlot.AlignedData} */ ([borders, ...tops.reverse()]);
  };
  const paths = uPlot.paths.stepped?.({ align: 1 });
  const series = layers.map(({ tint }) => ({ fill: tint, width: 0, paths, points: { show: false } }));
  const options = isPercent
    ? overTime(frame, { ...valueAxis("%"), splits: [0, 100] }, { range: [0, 100] })
    : overTime(frame, valueAxis(""), { range: (_, __, most) => [0, 1.04 * (most || 1)] });
  const tip = (/** @type {number} */ time) => {
    const place = borders.findLastIndex((border) => border <= time);
    const present = layers.filter(({ y }) => y[place] > 0).reverse();
    const named = present.map(({ name, tint, y }) =>
      h("span", {}, dot(tint), describe(name, y[place], place)),
    );
    return named.length ? [fullTime(borders[place]), ...named] : [];
  };
  const chart = plot(
    parent,
    signal,
    { ...frame, traces: layers.map(({ name, y }) => ({ name, y })), tip },
    { ...options, series: [{}, ...series.reverse()] },
    stacked(null),
  );
  parent.append(legend(layers, (alone) => chart.setData(stacked(alone))));
}
