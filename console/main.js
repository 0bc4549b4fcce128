// Draws the page that the address names, again at each change of it.

import { changed, current, record, redraw, workspace } from "./lib/address.js";
import { ApiError, call, session } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { failure, waitingFor } from "./lib/panel.js";
import { finishSignIn } from "./lib/sign-in.js";
import { now, rangeOf } from "./lib/time.js";
import { fleet } from "./pages/fleet.js";
import { job } from "./pages/job.js";
import { node } from "./pages/node.js";
import { search } from "./pages/search.js";
import { status } from "./pages/status.js";
import { emptyServer, message, refusal, signIn } from "./pages/welcome.js";
import { shell } from "./shell.js";

/** @typedef {(visit: import("./lib/panel.js").Visit) => HTMLElement | Promise<HTMLElement>} Page */

/** @type {Page} The editor is most of the console's code, so only this page loads it. */
const explore = async (visit) => {
  const page = await import("./pages/explore.js").catch(() => {
    throw new Error("This page did not load. The server may be down, or upgraded: reload the tab.");
  });
  visit.signal.throwIfAborted();
  return page.explore(visit);
};
/** @type {Record<string, Page>} */
const PAGES = { fleet, job, node, search, explore, status };
/** A page gives way to a sign of waiting after this long. */
const PATIENCE = 1000;
const RETRY_PERIOD = 3000;

const main = h("main", { tabindex: -1 });
const header = shell(main);
let visit = new AbortController();
let shown = "";
/** Why the last trip to the issuer failed. It is shown once. */
let signInFault = "";

/** @param {AbortSignal} signal */
async function content(signal) {
  /** @type {import("./lib/api.js").Row[]} */
  const workspaces = (await call("workspaces", signal)).data;
  if (!current().params.has("workspace") && !workspaces.some(({ id }) => id === "default")) {
    record({ workspace: workspaces[0]?.id });
  }
  const { page, params } = current();
  header.update(workspaces);
  const own = workspaces.find(({ id }) => id === workspace());
  if (!workspaces.length && session())
    return message(
      "No access yet",
      `You are signed in as ${session()?.name}, who may not read any workspace. Ask whoever runs this server for a role.`,
    );
  if (!workspaces.length)
    return signIn("This token may not read any workspace. Give one with the read or admin role.", signal);
  if (!own)
    return message(
      "No such workspace",
      `There is no workspace “${workspace()}” that you may read. Choose one above.`,
    );
  if (!Object.hasOwn(PAGES, page))
    return message("No such page", h("a", { href: "#/fleet" }, "Go to the fleet"));
  if (page === "fleet" && !own.usage?.active_series && !own.usage?.stored_samples) {
    const { data: names } = await call("labels", signal, { limit: 1 });
    if (!names.length) return emptyServer(signal);
  }
  let range;
  try {
    range = rangeOf(params);
  } catch (error) {
    const lastDay = h("a", { href: changed({ range: null, from: null, to: null }) }, "Show the last day");
    return message(/** @type {Error} */ (error).message, lastDay);
  }
  header.showRange(range);
  // What is yet to come would look like missing metrics and silent GPUs.
  if (page !== "explore" && range.start < Date.now()) range = { ...range, end: Math.min(range.end, now()) };
  return PAGES[page]({ params, range, signal, workspaces });
}

async function draw() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  main.ariaBusy = "true";
  const wasInForm = document.activeElement?.matches("main :not(h1)");
  const late = "The server does not answer. This page goes on by itself once it does.";
  const wait = setTimeout(
    () => signal.aborted || fill(main, waitingFor("Waiting for the server…", late)),
    PATIENCE,
  );
  const drawn = await content(signal).catch((error) => {
    if (signal.aborted) return null;
    if (error instanceof ApiError && error.status === 0)
      setTimeout(() => signal.aborted || draw(), RETRY_PERIOD);
    if (!(error instanceof ApiError && error.status === 401)) return failure(error, redraw);
    const form = signIn(signInFault || refusal(error.message), signal);
    header.update([]);
    return form;
  });
  clearTimeout(wait);
  if (signal.aborted) return;
  signInFault = "";
  fill(main, drawn).ariaBusy = "false";
  const heading = main.querySelector("h1");
  const place = `${current().page} ${heading?.textContent}`;
  document.title = `${heading?.textContent ?? "Error"} · Luciola`;
  if (place !== shown) scrollTo(0, 0);
  if (place !== shown || document.activeElement === document.body) {
    const first = /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]"));
    // After a key such as `[`, the next one must not land in the editor.
    const field = place !== shown || wasInForm ? first : null;
    (field ?? (shown ? heading : null))?.focus({ preventScroll: true });
  }
  shown = place;
}

document.body.append(header.element, main);
await finishSignIn().catch((error) => (signInFault = `The sign-in failed: ${error.message}.`));
addEventListener("hashchange", draw);
draw();
