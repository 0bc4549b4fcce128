// The field for a query: CodeMirror, with the page's keys and colours, and a mark for the server's error.

import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  insertCompletionText,
  moveCompletionSelection,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, insertNewlineAndIndent } from "@codemirror/commands";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { Compartment } from "@codemirror/state";
import { Decoration, EditorView, drawSelection, keymap, placeholder } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";

import { h } from "../lib/dom.js";

/** @typedef {import("@codemirror/autocomplete").CompletionSource} Source */
/** @typedef {{ syntax: import("@codemirror/state").Extension, complete: Source }} Mode */

/**
 * Offers what fits the text before the caret, and replaces the whole word.
 * @param {Source} complete
 * @returns {Source}
 */
function byWholeWords(complete) {
  return async (context) => {
    const result = await complete(context);
    const rest = /^\w*/.exec(context.state.sliceDoc(context.pos))?.[0].length ?? 0;
    /** @type {import("@codemirror/autocomplete").Completion[] | undefined} */
    const options = result?.options.map(({ apply, ...option }) => ({
      ...option,
      apply:
        typeof apply === "function"
          ? apply
          : (view, _, from, to) =>
              view.dispatch(insertCompletionText(view.state, apply ?? option.label, from, to + rest)),
    }));
    return result && { ...result, to: context.pos, options: options ?? [] };
  };
}

/**
 * @param {object} spec
 * @param {string} spec.text
 * @param {number} spec.caret
 * @param {string} spec.label
 * @param {string} spec.hint Shown while there is no text.
 * @param {boolean} spec.entersLines Whether a plain Enter starts a line, and does not run.
 * @param {Mode} spec.mode
 * @param {() => void} spec.run
 * @param {() => void} spec.edited
 * @param {AbortSignal} spec.signal
 */
export function editor({ text, caret, label, hint, entersLines, mode, run, edited, signal }) {
  const error = new Compartment();
  const runNow = () => {
    run();
    return true;
  };
  const keys = [
    { key: "Mod-Enter", run: runNow },
    { key: "Enter", run: entersLines ? insertNewlineAndIndent : runNow, shift: insertNewlineAndIndent },
    { key: "Tab", run: acceptCompletion },
  ];
  const takeFirst = (/** @type {EditorView} */ view) =>
    moveCompletionSelection(true)(view) && acceptCompletion(view);
  const element = h("div", { class: "editor" });
  const view = new EditorView({
    parent: element,
    doc: text,
    extensions: [
      mode.syntax,
      // Enter takes a completion only once the arrows have chosen one.
      autocompletion({
        override: [byWholeWords(mode.complete)],
        selectOnOpen: false,
        icons: false,
        interactionDelay: 0,
      }),
      keymap.of([
        ...keys,
        { key: "Tab", run: takeFirst },
        ...closeBracketsKeymap,
        ...historyKeymap,
        ...defaultKeymap,
      ]),
      [history(), closeBrackets(), bracketMatching(), drawSelection(), EditorView.lineWrapping],
      syntaxHighlighting(classHighlighter),
      placeholder(hint),
      EditorView.contentAttributes.of({ "aria-label": label, autofocus: "" }),
      error.of([]),
      EditorView.updateListener.of((update) => {
        if (!update.docChanged) return;
        view.dispatch({ effects: error.reconfigure([]) });
        edited();
      }),
    ],
  });
  view.dispatch({ selection: { anchor: Math.min(caret, view.state.doc.length) } });
  const leave = new MutationObserver(() => element.isConnected || (leave.disconnect(), view.destroy()));
  // The page stays in view, and can be typed in, until the next one is ready.
  signal.addEventListener("abort", () => leave.observe(document.body, { childList: true, subtree: true }));

  /** @param {number | undefined} offset Of the word to mark. */
  function mark(offset) {
    const { doc } = view.state;
    if (offset === undefined || !doc.length) return;
    const from = Math.min(offset, doc.length - 1);
    const word = /^([\w:.]+|.)/su.exec(doc.sliceString(from))?.[0] ?? " ";
    const marked = Decoration.set(Decoration.mark({ tagName: "mark" }).range(from, from + word.length));
    const invalid = EditorView.contentAttributes.of({ "aria-invalid": "true" });
    view.dispatch({ effects: error.reconfigure([EditorView.outerDecorations.of(marked), invalid]) });
  }

  return {
    element,
    text: () => view.state.doc.toString(),
    caret: () => view.state.selection.main.head,
    mark,
  };
}
