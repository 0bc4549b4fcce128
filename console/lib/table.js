// Tables, and figures in a row.

import { fill, h } from "./dom.js";
import { number } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/**
 * A heading, what a row shows under it, and the class of its cells.
 * @template [R=import("./api.js").Row]
 * @typedef {[string, (row: R) => Child, ("number" | "code" | "whole")?]} Column
 */

const MORE = 100;

/**
 * @template R
 * @param {R[]} rows
 * @param {Column<R>[]} columns
 * @param {number} [first] How many rows show before the user asks for more.
 */
export function table(rows, columns, first = 10) {
  const headings = columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading));
  const body = h("tbody");
  const more = h("button", { type: "button", class: "more", click: () => show(MORE) });
  const show = (/** @type {number} */ count) => {
    for (const row of rows.slice(body.rows.length, body.rows.length + count)) {
      body.append(h("tr", {}, ...columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)))));
    }
    const left = rows.length - body.rows.length;
    fill(
      more,
      `Show ${number(Math.min(left, MORE))} more${left > MORE ? ` of ${number(left)}` : ""}`,
    ).hidden = !left;
  };
  show(first);
  return h(
    "div",
    {},
    h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, h("tr", {}, ...headings)), body)),
    more,
  );
}

/**
 * Each is a caption, a value, a remark, and the class of the dot before the caption.
 * @param {[string, string, string?, string?][]} all
 */
export function figures(all) {
  const figure = (/** @type {(typeof all)[0]} */ [caption, value, remark, dot]) =>
    h(
      "div",
      {},
      h("dt", {}, dot && h("i", { class: `dot ${dot}` }), caption),
      h("dd", {}, h("b", {}, value), remark && h("small", {}, remark)),
    );
  return h("dl", { class: "figures" }, ...all.map(figure));
}

/**
 * Parts of a whole, side by side.
 * @param {Record<string, number>} parts By their classes.
 * @param {number} whole
 */
export function bar(parts, whole) {
  const part = (/** @type {[string, number]} */ [kind, size]) =>
    size > 0 && h("i", { class: kind, style: `width: ${Math.min(100, (100 * size) / whole)}%` });
  return h("span", { class: "bar", "aria-hidden": "true" }, ...Object.entries(parts).map(part));
}

/**
 * @param {string} text
 * @param {"good" | "warn" | "bad" | "plain"} tone
 */
export function badge(text, tone) {
  return h("span", { class: `badge ${tone}` }, text);
}
