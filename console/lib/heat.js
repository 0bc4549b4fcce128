// Heat maps: their colour scales, their cells and their keys.

import { h } from "./dom.js";
import { colour } from "./plot.js";

/** @typedef {{ low: number, high: number, colours: string[] }} Scale The colours are the style sheet's. */

/** Noise among healthy GPUs must not fill a scale, so it spans at least this share of the values. */
const LEAST_SPREAD = 0.15;

/**
 * From little to much.
 * @param {number[]} values
 * @param {number} [most] The signal's own maximum.
 * @returns {Scale}
 */
export function amounts(values, most) {
  const sorted = Float64Array.from(values).sort();
  const high = most ?? (sorted.at(-1) || 1);
  const low = most ? 0 : Math.min(sorted[0] ?? 0, high * (1 - 2 * LEAST_SPREAD));
  return { low, high, colours: ["heat-0", "heat-1", "heat-2", "heat-3"] };
}

/**
 * Quiet at the median, and loud far from it.
 * @param {number[]} values
 * @returns {Scale}
 */
export function departures(values) {
  const sorted = Float64Array.from(values).sort();
  const [least, median, most] = [0, sorted.length >> 1, sorted.length - 1].map((place) => sorted[place]);
  const reach = Math.max(median - least, most - median, LEAST_SPREAD * median) || 1;
  return { low: median - reach, high: median + reach, colours: ["below", "usual", "above"] };
}

/**
 * Gives the function that paints a grid of cells. Row `r` spans the values from `r` to `r + 1`.
 * @param {(number | null)[][]} z NaN marks a cell whose reading is missing.
 * @param {Scale} scale
 * @param {(column: number) => number} startOf On the horizontal axis.
 * @param {boolean} partsColumns Large cells get a gap between rows, and with this between columns too.
 */
export function painter(z, { low, high, colours }, startOf, partsColumns) {
  const SHADES = 64;
  const stops = colours.map((name) => (colour(name).match(/[\d.]+/g) ?? []).map(Number));
  const shades = Array.from({ length: SHADES + 1 }, (_, shade) => {
    const place = (shade / SHADES) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(place)], stops[Math.ceil(place)]];
    return `rgb(${from.map((part, channel) => part + (to[channel] - part) * (place % 1))})`;
  });
  const missing = colour("bad");
  return (/** @type {import("uplot")} */ chart) => {
    const { ctx, bbox } = chart;
    /** @type {(length: number, of: (place: number) => number, axis: string) => number[]} */
    const edges = (length, of, axis) =>
      Array.from({ length: length + 1 }, (_, place) => Math.round(chart.valToPos(of(place), axis, true)));
    const [xs, ys] = [edges(z[0].length, startOf, "x"), edges(z.length, Number, "y")];
    const size = (ys[1] - ys[0]) / devicePixelRatio;
    const gap = Math.round((size > 12 && partsColumns ? 2 : size > 6 ? 1 : 0) * devicePixelRatio);
    const visible = new Path2D();
    visible.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.save();
    ctx.clip(visible);
    z.forEach((values, row) =>
      values.forEach((value, column) => {
        if (value === null) return;
        const share = Math.max(0, Math.min(1, (value - low) / (high - low)));
        ctx.fillStyle = shades[Math.round(share * SHADES)] ?? missing;
        const width = xs[column + 1] - xs[column] - (partsColumns ? gap : 0);
        ctx.fillRect(xs[column], ys[row], width, ys[row + 1] - ys[row] - gap);
      }),
    );
    ctx.restore();
  };
}

/**
 * @param {Scale} scale
 * @param {string} low
 * @param {string} high
 * @param {...import("./dom.js").Child} more
 */
export function heatKey({ colours }, low, high, ...more) {
  const style = `background: linear-gradient(to right, ${colours.map((name) => `var(--${name})`)})`;
  return h("div", { class: "legend" }, h("span", {}, low, h("i", { class: "ramp", style }), high), ...more);
}
