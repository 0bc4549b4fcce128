// A query's result as a graph or as a table.

import { fill, h } from "../lib/dom.js";
import { linePlot } from "../lib/lines.js";
import { notice } from "../lib/panel.js";
import { PALETTE, legend } from "../lib/plot.js";
import { table } from "../lib/table.js";

/** @typedef {import("./languages.js").Result} Result */

/**
 * @param {Result} result
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 */
export function graph({ series, range, step }, body, signal) {
  if (!series.length) {
    fill(
      body,
      notice(
        "A graph needs a column of times and one of numbers. Group by date_bin(INTERVAL '1 hour', time), or choose the table.",
      ),
    );
    return;
  }
  const lines = series.map((own, place) => ({ ...own, tint: PALETTE[place % PALETTE.length] }));
  const format = (/** @type {number} */ value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
  const frame = { description: "The result over time", height: 360, left: 64, range };
  const { show } = linePlot(fill(body), signal, frame, { lines, step, format });
  body.append(legend(lines, show));
}

/**
 * Cells are as the server gave them, with no rounding.
 * @param {Result} result
 */
export function grid({ columns, rows }) {
  const show = (/** @type {unknown} */ cell) => {
    if (cell === null) return h("span", { class: "muted" }, "–");
    return typeof cell === "object" ? JSON.stringify(cell) : `${cell}`;
  };
  const isNumber = (/** @type {string} */ type) => ["double", "integer", "decimal"].includes(type);
  return table(
    rows,
    columns.map(({ name, type }, place) => [
      name,
      (row) => show(row[place]),
      isNumber(type) ? "number" : "whole",
      place,
    ]),
    100,
  );
}
