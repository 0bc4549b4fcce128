// What may come next in a query. Names come from the server, each list once in a visit.

import { call, sql } from "../lib/api.js";
import { PROMQL_FUNCTIONS, PROMQL_WORDS, SQL_FUNCTIONS, SQL_TABLE_FUNCTIONS, SQL_WORDS } from "./words.js";

/** @typedef {import("./editor.js").Option} Option */
/** @typedef {(range: import("../lib/time.js").Range, signal: AbortSignal) => import("./editor.js").Complete} Completer */

const MOST_OPTIONS = 50;
const MOST_NAMES = 20_000;
const PROMQL_STRING = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/g;

/**
 * Those that start with what was typed, then those that hold it.
 * @param {Option[]} options
 * @param {string} typed
 * @param {number} caret
 */
function narrowed(options, typed, caret) {
  const placeIn = (/** @type {Option} */ { text }) => text.toLowerCase().indexOf(typed.toLowerCase());
  const fitting = [
    ...options.filter((option) => placeIn(option) === 0),
    ...options.filter((option) => placeIn(option) > 0),
  ];
  return { from: caret - typed.length, options: fitting.slice(0, MOST_OPTIONS) };
}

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

/** @type {(texts: string[], kind: string, insert?: (text: string) => string) => Option[]} */
const offered = (texts, kind, insert) => texts.map((text) => ({ text, kind, insert: insert?.(text) }));
/** @type {(name: string) => string} */
const opened = (name) => `${name}(`;

/** @type {Completer} */
export function completePromql({ start, end }, signal) {
  const remembered = remembering();
  /** @type {(route: string, metric?: string) => Promise<string[]>} */
  const names = (route, metric) =>
    remembered(`${route} ${metric}`, async () => {
      const only = metric ? { "match[]": `{__name__="${metric}"}` } : undefined;
      const { data } = await call(route, signal, {
        start: start / 1000,
        end: end / 1000,
        limit: MOST_NAMES,
        ...only,
      });
      return data.filter((/** @type {string} */ name) => name !== "__name__");
    });
  const label = (/** @type {string} */ name) => (/^[a-z_]\w*$/i.test(name) ? name : JSON.stringify(name));

  return async (text, caret) => {
    // With its closed strings emptied, so that what they hold is not taken for syntax.
    const before = text.slice(0, caret).replace(PROMQL_STRING, "§");
    const [selector, metric] = /([a-z_:][\w:]*)?\s*\{[^}]*$/i.exec(before) ?? [];
    const [, name, quote, value] = /(\w+)\s*(?:=~?|!=|!~)\s*(["'])([^"']*)$/.exec(selector ?? "") ?? [];
    if (name) {
      const escaped = (/** @type {string} */ own) => JSON.stringify(own).slice(1, -1);
      const closed = (/** @type {string} */ own) =>
        (quote === "'"
          ? escaped(own).replace(/\\"|'/g, (mark) => (mark === "'" ? "\\'" : '"'))
          : escaped(own)) + (text[caret] === quote ? "" : quote);
      return narrowed(offered(await names(`label/${name}/values`, metric), "value", closed), value, caret);
    }
    const typed = /[\w:]*$/.exec(before)?.[0] ?? "";
    if (/["'`#][^\n]*$|\[[^\]]*$/.test(before) || /^\d/.test(typed)) return narrowed([], typed, caret);
    if (selector || /\b(by|without|on|ignoring|group_left|group_right)\s*\([^)]*$/i.test(before)) {
      return narrowed(offered(await names("labels", metric), "label", label), typed, caret);
    }
    const metrics = offered(await names("label/__name__/values"), "metric", (own) =>
      /^[a-z_:][\w:]*$/i.test(own) ? own : `{${JSON.stringify(own)}}`,
    );
    return narrowed(
      [...metrics, ...offered(PROMQL_WORDS, "keyword"), ...offered(PROMQL_FUNCTIONS, "function", opened)],
      typed,
      caret,
    );
  };
}

/** @type {Completer} */
export function completeSql(_, signal) {
  const remembered = remembering();
  const identifier = (/** @type {string} */ name) =>
    /^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
  const tables = () =>
    remembered("", async () => {
      const { rows } = await sql(
        "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'public'",
        signal,
      );
      return rows.map(({ table_name: text, table_type: type }) =>
        type === "VIEW"
          ? { text, kind: "view", insert: `${text}()` }
          : { text, kind: "table", insert: identifier(text) },
      );
    });
  const columnsOf = (/** @type {Option} */ { text }) =>
    remembered(text, async () => {
      const { rows } = await sql(`DESCRIBE ${identifier(text)}`, signal);
      return offered(
        rows.map((row) => row.column_name),
        "column",
        identifier,
      );
    });

  return async (text, caret) => {
    const before = text.slice(0, caret).replace(/'[^']*'|"[^"]*"|--.*\n/g, "§");
    const typed = /\w*$/.exec(before)?.[0] ?? "";
    if (/['"]|--/.test(before) || /^\d/.test(typed)) return narrowed([], typed, caret);
    const known = await tables();
    if (/\b(from|join|describe)\s+\w*$/i.test(before)) {
      return narrowed([...known, ...offered(SQL_TABLE_FUNCTIONS, "function", opened)], typed, caret);
    }
    const named = new Set(
      [...text.matchAll(/\b(?:from|join)\s+(?:"([^"]+)"|(\w+))/gi)].map((found) =>
        (found[1] ?? found[2]).toLowerCase(),
      ),
    );
    const lists = await Promise.all(
      known.filter((table) => named.has(table.text.toLowerCase())).map(columnsOf),
    );
    const columns = new Map(lists.flat().map((column) => [column.text, column])).values();
    return narrowed(
      [...columns, ...offered(SQL_WORDS, "keyword"), ...offered(SQL_FUNCTIONS, "function", opened)],
      typed,
      caret,
    );
  };
}
