// What all plots share: uPlot in the page's colours, a tip under the pointer, and a key.

import uPlot from "uplot";

import { changed, go } from "./address.js";
import { fill, h } from "./dom.js";
import { pinned } from "./time.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./time.js").Range} Range */
/**
 * @typedef {object} Picture
 * @property {string} description For those who cannot see it.
 * @property {number} height
 * @property {object[]} traces What is drawn. Tests read it from the element.
 * @property {(x: number, y: number, chart: uPlot) => Child[]} tip The lines that say what lies at a place.
 * @property {(x: number, y: number) => unknown} [click]
 */
/**
 * @typedef {object} Frame Where a plot over time lies, and what it spans.
 * @property {string} description
 * @property {number} height
 * @property {Range} [range] The page's. Without it, a drag zooms only the plot, and a double click undoes that.
 * @property {number} [left] The room for the labels of values.
 * @property {number} [top]
 * @property {boolean} [hidesTimes]
 */

/** Told apart on light and dark. */
export const PALETTE = [
  "#4c8bf5",
  "#2fbf9b",
  "#9b7bf0",
  "#f0769f",
  "#a3c94a",
  "#f28c52",
  "#4fc3e8",
  "#b08d57",
];

/**
 * In uPlot's form: the least distance of two ticks, their text, and their text where a new year, month or day begins.
 * With no year, which the page's heading has, dates do not run together on a narrow screen.
 */
const TIME_LABELS = [
  [86_400_000, "{MMM} {D}", null, null, null, null, null, null, 1],
  ...[
    [60_000, "{HH}:{mm}"],
    [1000, "{HH}:{mm}:{ss}"],
    [1, ":{ss}.{fff}"],
  ].map((start) => [...start, "\n{MMM} {D}", null, "\n{MMM} {D}", null, null, null, 1]),
];

/**
 * One of the style sheet's colours, in the present theme.
 * @param {string} name
 */
export function colour(name) {
  const probe = document.body.appendChild(h("i", { style: `color: var(--${name})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** @param {string} tint */
export function dot(tint) {
  return h("i", { class: "dot", style: `background: ${tint}` });
}

/** @returns {uPlot.Axis} */
function plainAxis() {
  const font = `11px ${getComputedStyle(document.body).fontFamily}`;
  return { font, labelFont: font, stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 } };
}

/**
 * @param {string} unit
 * @param {string} [label]
 * @returns {uPlot.Axis}
 */
export function valueAxis(unit, label) {
  const text = (/** @type {number} */ value) => {
    const isExtreme = value !== 0 && Math.abs(Math.log10(Math.abs(value)) - 5) >= 10;
    // A unit may have a prefix of its own.
    const notation = isExtreme ? "scientific" : unit ? "standard" : "compact";
    return value.toLocaleString("en", { notation, maximumSignificantDigits: 5 }) + unit;
  };
  return { ...plainAxis(), ticks: { show: false }, label, labelSize: 18, values: (_, all) => all.map(text) };
}

/**
 * Adds a plot to `parent`, as wide as that is.
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 * @param {Picture} picture
 * @param {Omit<uPlot.Options, "width" | "height">} options
 * @param {uPlot.AlignedData} data
 */
export function plot(parent, signal, { description, height, traces, tip, click }, options, data) {
  signal.throwIfAborted();
  const area = h("div", { class: click ? "plot leads" : "plot", role: "img", "aria-label": description });
  parent.append(Object.assign(area, { traces }));
  const chart = new uPlot(
    { ...options, width: area.clientWidth, height, legend: { show: false } },
    data,
    area,
  );
  const note = area.appendChild(h("div", { class: "tip", hidden: true }));
  /** @type {(event: MouseEvent) => [number, number]} */
  const placeOf = ({ clientX, clientY }) => {
    const { left, top } = chart.over.getBoundingClientRect();
    return [chart.posToVal(clientX - left, "x"), chart.posToVal(clientY - top, "y")];
  };
  chart.over.addEventListener("mousemove", (event) => {
    const lines = tip(...placeOf(event), chart).filter(Boolean);
    fill(note, ...lines.map((line) => h("div", {}, line))).hidden = !lines.length;
    /** @type {(at: number, size: number, room: number) => string} */
    const beside = (at, size, room) => `${at + 14 + size < room ? at + 14 : Math.max(0, at - 14 - size)}px`;
    note.style.left = beside(event.clientX, note.offsetWidth, innerWidth);
    note.style.top = beside(event.clientY, note.offsetHeight, innerHeight);
  });
  chart.over.addEventListener("mouseleave", () => (note.hidden = true));
  if (click) chart.over.addEventListener("click", (event) => click(...placeOf(event)));
  const watcher = new ResizeObserver(() => {
    if (area.clientWidth && area.clientWidth !== chart.width)
      chart.setSize({ width: area.clientWidth, height });
  });
  watcher.observe(area);
  signal.addEventListener("abort", () => {
    watcher.disconnect();
    // The page stays in view until the next one is ready.
    setTimeout(() => chart.destroy(), 2000);
  });
  return chart;
}

/**
 * The options of a plot over time. A drag in it becomes the page's range.
 * @param {Frame} frame
 * @param {uPlot.Axis} axis Of the values.
 * @param {uPlot.Scale} scale
 */
export function overTime({ range, left = 56, top = 8, hidesTimes }, axis, scale) {
  const ticks = { stroke: colour("line"), width: 1, size: 4 };
  /** @type {uPlot.Axis} */
  const times = { ...plainAxis(), grid: { show: false }, ticks, size: 38, gap: 2, space: 70 };
  const zoom = (/** @type {uPlot} */ chart) => {
    const { left, width } = chart.select;
    const [start, end] = [left, left + width].map((place) => chart.posToVal(place, "x"));
    if (range && width > 0) go(changed(pinned({ start, end })));
  };
  /** @satisfies {Partial<uPlot.Options>} */
  const options = {
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), "UTC"),
    padding: [top, 16, hidesTimes ? 8 : 0, 0],
    scales: { x: range ? { range: [range.start, range.end] } : {}, y: scale },
    axes: [
      { ...times, show: !hidesTimes, values: TIME_LABELS },
      { ...axis, size: left - (axis.label ? 18 : 0) },
    ],
    cursor: { y: false, points: { show: false }, drag: { setScale: !range, dist: 6 } },
    hooks: { setSelect: [zoom] },
  };
  return options;
}

/**
 * Names with their colours. Pressing one shows it alone, and pressing it again shows all.
 * @param {{ name: string, tint: string }[]} entries
 * @param {(alone: string | null) => unknown} show
 */
export function legend(entries, show) {
  const buttons = entries.map(({ name, tint }, place) => {
    const click = () => {
      const isAlone = buttons[place].ariaPressed !== "true";
      buttons.forEach((button, other) => (button.ariaPressed = `${isAlone && other === place}`));
      show(isAlone ? name : null);
    };
    return h("button", { type: "button", "aria-pressed": "false", click }, dot(tint), name);
  });
  return h("div", { class: "legend" }, ...buttons);
}
