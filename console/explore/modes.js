// Each language's highlighting and completion. Names come from the server, each list once in a visit.

import { PostgreSQL } from "@codemirror/lang-sql";
import { PromQLExtension } from "@prometheus-io/codemirror-promql";

import { call, sql } from "../lib/api.js";
import { SQL_FUNCTIONS, SQL_TABLE_FUNCTIONS, SQL_WORDS } from "./words.js";

/** @typedef {import("@codemirror/autocomplete").Completion} Option */
/** @typedef {(range: import("../lib/time.js").Range, signal: AbortSignal) => import("./editor.js").Mode} ModeFor */

const MOST_NAMES = 20_000;

/** A list that cannot be had is empty: completion is no place for errors. */
function remembering() {
  /** @type {Map<string, Promise<any[]>>} */
  const lists = new Map();
  return (/** @type {string} */ key, /** @type {() => Promise<any[]>} */ fetch) => {
    const list = lists.get(key) ?? fetch().catch(() => []);
    lists.set(key, list);
    return list;
  };
}

/** @type {(labels: string[], detail: string, insert?: (label: string) => string) => Option[]} */
const offered = (labels, detail, insert) =>
  labels.map((label) => ({ label, detail, apply: insert?.(label) }));
/** @type {(name: string) => string} */
const opened = (name) => `${name}(`;

/** @type {ModeFor} */
export function promqlMode({ start, end }, signal) {
  const remembered = remembering();
  /** @type {(route: string, metric?: string) => Promise<string[]>} */
  const names = (route, metric) =>
    remembered(`${route} ${metric}`, async () => {
      const only = metric ? { "match[]": `{__name__=${JSON.stringify(metric)}}` } : undefined;
      const form = { start: start / 1000, end: end / 1000, limit: MOST_NAMES, ...only };
      const { data } = await call(route, signal, form);
      return data.filter((/** @type {string} */ name) => name !== "__name__");
    });
  /** @type {import("@prometheus-io/codemirror-promql").PrometheusClient} */
  const remote = {
    metricNames: async () =>
      (await names("label/__name__/values")).map((name) =>
        /^[a-z_:][\w:]*$/i.test(name) ? name : `{${JSON.stringify(name)}}`,
      ),
    labelNames: async (metric) =>
      (await names("labels", metric)).map((name) =>
        /^[a-z_]\w*$/i.test(name) ? name : JSON.stringify(name),
      ),
    labelValues: (name, metric) => names(`label/${encodeURIComponent(name)}/values`, metric),
    metricMetadata: async () => {
      const [metadata = {}] = await remembered("", async () => [(await call("metadata", signal)).data]);
      return metadata;
    },
    // Completion asks for neither.
    series: async () => [],
    flags: async () => ({}),
  };
  const promql = new PromQLExtension().setComplete({ remote });
  return { syntax: promql.asExtension(), complete: (context) => promql.getComplete().promQL(context) };
}

/** @type {ModeFor} */
export function sqlMode(_, signal) {
  const remembered = remembering();
  const identifier = (/** @type {string} */ name) =>
    /^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
  const tables = () =>
    remembered("", async () => {
      const { rows } = await sql(
        "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'public'",
        signal,
      );
      return rows.map(({ table_name: label, table_type: type }) =>
        type === "VIEW"
          ? { label, detail: "view", apply: `${label}()` }
          : { label, detail: "table", apply: identifier(label) },
      );
    });
  const columnsOf = (/** @type {Option} */ { label }) =>
    remembered(label, async () => {
      const { rows } = await sql(`DESCRIBE ${identifier(label)}`, signal);
      return offered(
        rows.map((row) => row.column_name),
        "column",
        identifier,
      );
    });

  /** @type {import("./editor.js").Source} */
  const complete = async ({ state, pos: caret, explicit }) => {
    const text = state.doc.toString();
    const before = text.slice(0, caret).replace(/'[^']*'|"[^"]*"|--.*\n/g, "§");
    const typed = /\w*$/.exec(before)?.[0] ?? "";
    if (/['"]|--/.test(before) || /^\d/.test(typed) || !(typed || explicit)) return null;
    const from = caret - typed.length;
    const known = await tables();
    if (/\b(from|join|describe)\s+\w*$/i.test(before)) {
      return { from, options: [...known, ...offered(SQL_TABLE_FUNCTIONS, "function", opened)] };
    }
    const named = new Set(
      [...text.matchAll(/\b(?:from|join)\s+(?:"([^"]+)"|(\w+))/gi)].map((found) =>
        (found[1] ?? found[2]).toLowerCase(),
      ),
    );
    const lists = await Promise.all(
      known.filter((table) => named.has(table.label.toLowerCase())).map(columnsOf),
    );
    const columns = new Map(lists.flat().map((column) => [column.label, column])).values();
    const words = [...offered(SQL_WORDS, "keyword"), ...offered(SQL_FUNCTIONS, "function", opened)];
    return { from, options: [...columns, ...words] };
  };
  return { syntax: PostgreSQL.extension, complete };
}
