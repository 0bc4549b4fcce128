// The colour scales of heat maps.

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
 * @param {Scale} scale
 * @returns {import("./plot.js").Trace}
 */
export function heat({ low, high, colours }) {
  /** @type {[number, string][]} */
  const colorscale = colours.map((name, stop) => [stop / (colours.length - 1), colour(name)]);
  return { type: "heatmap", colorscale, zmin: low, zmax: high, showscale: false, hoverongaps: false };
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
