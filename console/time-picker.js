// Chooses the time range, with buttons or keys.

import { changed, current, go, record, redraw } from "./lib/address.js";
import { copy, fill, h, iconButton, toast } from "./lib/dom.js";
import { moment } from "./lib/format.js";
import { DAY, DEFAULT_RANGE, LONGEST, iso, pinned, rangeOf } from "./lib/time.js";

/** @typedef {import("./lib/time.js").Range} Range */

const PRESETS = {
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "3h": "Last 3 hours",
  "6h": "Last 6 hours",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  "90d": "Last 90 days",
  "1y": "Last year",
};

/** @param {() => Range} shown */
function rangeDialog(shown) {
  const [from, to] = [0, 1].map(() => h("input", { type: "datetime-local", step: 1, required: true }));
  const fault = h("p", { class: "fault", role: "alert" });
  const submit = (/** @type {Event} */ event) => {
    try {
      go(changed(pinned(rangeOf(new URLSearchParams({ from: from.value, to: to.value })))));
    } catch (error) {
      event.preventDefault();
      fill(fault, /** @type {Error} */ (error).message);
    }
  };
  const actions = h(
    "div",
    { class: "actions" },
    h("button", { type: "button", click: () => dialog.close() }, "Cancel"),
    h("button", { class: "primary" }, "Apply"),
  );
  const form = h(
    "form",
    { method: "dialog", submit },
    h("label", {}, "From (UTC)", from),
    h("label", {}, "To (UTC)", to),
    fault,
    actions,
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": "Choose times" }, form);
  const open = () => {
    [from.value, to.value] = [shown().start, shown().end].map((time) => iso(time).slice(0, 19));
    fill(fault);
    dialog.showModal();
  };
  return { dialog, open };
}

export function timePicker() {
  let range = { start: Date.now() - DAY, end: Date.now() };

  /** Moves the middle by `shift` lengths and stretches by `factor`, but not into the future. */
  const move = (/** @type {number} */ shift, /** @type {number} */ factor) => () => {
    const before = range.end - range.start;
    const length = Math.min(before * factor, LONGEST - DAY);
    const end = Math.min(range.start + before * (0.5 + shift) + length / 2, Math.max(range.end, Date.now()));
    go(changed(pinned({ start: end - length, end })));
  };
  /** @type {Record<string, () => void>} */
  const keys = { "[": move(-0.5, 1), "]": move(0.5, 1), "-": move(0, 2), "+": move(0, 0.5), r: redraw };

  const share = async () => {
    record(pinned(range));
    show(range);
    const isCopied = await copy(location.href);
    toast(
      isCopied
        ? "Copied a link to these exact times."
        : "The address bar now has a link to these exact times.",
    );
  };
  const { dialog, open } = rangeDialog(() => range);
  const change = () => {
    if (select.value !== "custom") return go(changed({ range: select.value, from: null, to: null }));
    show(range);
    open();
  };
  /** @type {HTMLSelectElement} */
  const select = h("select", { "aria-label": "Time range", change });
  const element = h(
    "div",
    { class: "time" },
    iconButton("earlier", "Earlier ( [ )", keys["["]),
    select,
    iconButton("later", "Later ( ] )", keys["]"]),
    iconButton("wider", "Zoom out ( - )", keys["-"]),
    iconButton("refresh", "Refresh ( r )", keys.r),
    iconButton("share", "Share these exact times", share),
    dialog,
  );

  /** @param {Range} shown */
  function show(shown) {
    range = shown;
    const { params } = current();
    const preset = params.has("from") ? "" : (params.get("range") ?? DEFAULT_RANGE);
    const isPreset = Object.hasOwn(PRESETS, preset);
    const own = isPreset ? {} : { "": `${moment(range.start)} – ${moment(range.end)}` };
    const options = Object.entries({ ...own, ...PRESETS, custom: "Choose times…" });
    fill(select, ...options.map(([value, caption]) => h("option", { value }, caption))).value = isPreset
      ? preset
      : "";
  }

  addEventListener("keydown", (event) => {
    const isTyping =
      event.target instanceof Element && event.target.closest("input, [contenteditable], select, dialog");
    const isPlain = !event.metaKey && (!event.ctrlKey || event.altKey);
    if (!isTyping && isPlain && !element.hidden && Object.hasOwn(keys, event.key)) keys[event.key]();
  });
  show(range);
  return { element, show };
}
