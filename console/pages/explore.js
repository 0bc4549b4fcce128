// Any query, in PromQL or SQL.

import { changed, choice, go, record } from "../lib/address.js";
import { ApiError } from "../lib/api.js";
import { fill, h, segments, toast } from "../lib/dom.js";
import { counted, duration } from "../lib/format.js";
import { loader, notes, notice, page } from "../lib/panel.js";
import { editor } from "../explore/editor.js";
import { promql, sql } from "../explore/languages.js";
import { promqlMode, sqlMode } from "../explore/modes.js";
import { graph, grid } from "../explore/results.js";

const LANGUAGES = {
  promql: {
    caption: "PromQL",
    ...promql,
    mode: promqlMode,
    views: { graph: "Graph", table: "Table", plan: "Plan", analysis: "Analysis" },
  },
  sql: {
    caption: "SQL",
    ...sql,
    mode: sqlMode,
    views: { table: "Table", graph: "Graph", plan: "Plan", analysis: "Analysis" },
  },
};

/** What was typed in each language, kept while the user looks at the other. */
const drafts = { promql: "", sql: "" };
/** The editor before the page was last drawn, so that a run or a new range disturbs neither text nor caret. */
let previous = { name: "", asked: "", text: () => "", caret: () => 0 };

/** @param {import("../lib/panel.js").Visit} visit */
export function explore({ params, range, signal: left }) {
  const name = /** @type {keyof typeof LANGUAGES} */ (choice("language", LANGUAGES));
  const language = LANGUAGES[name];
  // The editor knows only one kind of line ending.
  const asked = (params.get("query") ?? "").replace(/\r\n?/g, "\n");
  let view = choice("view", language.views);

  const run = () => go(changed({ query: field.text() }));
  const goesOn = previous.name === name && [previous.asked, previous.text()].includes(asked);
  const field = editor({
    text: goesOn ? previous.text() : asked,
    caret: goesOn ? previous.caret() : asked.length,
    label: `${language.caption} query`,
    hint: language.placeholder,
    entersLines: name === "sql",
    mode: language.mode(range, left),
    run,
    edited: () => markOutdated(),
    signal: left,
  });
  const outdated = h(
    "p",
    { class: "fault", role: "note" },
    "This answers the earlier text. The new one has not run.",
  );
  const markOutdated = () => (outdated.hidden = field.text() === asked);
  markOutdated();
  previous = { name, asked, ...field };
  const [body, stats] = [h("div", { class: "body" }), h("span", { class: "muted", role: "status" })];
  const reload = loader(body, left, 360);

  /** @param {AbortSignal} signal */
  async function load(signal) {
    fill(stats);
    const began = performance.now();
    const markError = (/** @type {unknown} */ error) => {
      if (error instanceof ApiError && error.status === 400 && field.text() === asked)
        field.mark(language.placeOf(error.message, asked));
      throw error;
    };
    if (view === "plan" || view === "analysis") {
      const plan = await language.plan(asked, range, view === "analysis", signal).catch(markError);
      return fill(body, h("pre", { tabindex: 0 }, plan));
    }
    const result = await language.run(asked, range, view === "graph", signal).catch(markError);
    const scanned = result.samples === undefined ? [] : [`${counted(result.samples, "sample")} scanned`];
    fill(stats, [result.size, ...scanned, duration(performance.now() - began)].join(" · "));
    if (!result.rows.length && !result.series.length)
      fill(body, notice("Nothing matches. Check the names and labels, or choose another time range."));
    else if (view === "graph") graph(result, body, signal);
    else fill(body, grid(result));
    body.append(notes(result.warnings));
  }

  async function download() {
    save.disabled = true;
    try {
      const href = URL.createObjectURL(await language.csv(field.text(), range, view === "graph", left));
      h("a", { href, download: "luciola.csv" }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (!left.aborted) toast(`No CSV: ${/** @type {Error} */ (error).message}`);
    }
    save.disabled = false;
  }

  const save = h("button", { type: "button", click: download }, "Download CSV");
  const views = segments("View", language.views, view, (other) => {
    if (field.text() !== asked) return go(changed({ query: field.text(), view: other }));
    record({ view: (view = other) });
    reload(load);
  });
  const languages = segments("Language", { promql: "PromQL", sql: "SQL" }, name, (other) => {
    drafts[name] = field.text();
    go(
      changed({ language: other, query: drafts[/** @type {keyof typeof LANGUAGES} */ (other)], view: null }),
    );
  });
  const keys = `${name === "sql" ? "Ctrl+Enter" : "Enter"} runs. Ctrl+Space completes. ${language.timeHint}`;
  const question = h(
    "section",
    { class: "panel question", "aria-label": "Query" },
    h(
      "header",
      {},
      languages,
      h("span", { class: "muted" }, keys),
      h("button", { type: "button", class: "primary", click: run }, "Run"),
    ),
    field.element,
  );
  const examples = Object.entries(language.examples).map(([caption, query]) =>
    h("li", {}, h("a", { href: changed({ query }) }, caption), h("code", {}, query)),
  );
  const answer = asked.trim()
    ? h(
        "section",
        { class: "panel answer", "aria-label": "Result" },
        h("header", {}, views, stats, save),
        outdated,
        body,
      )
    : h(
        "section",
        { class: "panel", "aria-label": "Examples" },
        h("header", {}, h("h2", {}, "Type a query, or try one of these")),
        h("ul", { class: "examples" }, ...examples),
      );
  if (asked.trim()) reload(load);
  return page("Explore", null, [question, answer]);
}
