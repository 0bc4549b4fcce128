// Builds elements. A string is always a text node, so nothing from the server can become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * An attribute whose value is a function is a listener.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : `${value}`);
  }
  return fill(element, ...children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => child instanceof Node || typeof child === "string"));
  return element;
}

const ICONS = {
  earlier: "M10 3 5 8l5 5",
  later: "m6 3 5 5-5 5",
  wider: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5 14 14M5 7h4",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12.5 1.5v3h-3",
  share:
    "m6.5 9.5 3-3M7 4.5l1.3-1.3a3.2 3.2 0 0 1 4.5 4.5L11.5 9M9 11.5l-1.3 1.3a3.2 3.2 0 0 1-4.5-4.5L4.5 7",
  theme: "M13.5 9.5A6 6 0 0 1 6.5 2.5a6 6 0 1 0 7 7",
};

/**
 * @param {keyof typeof ICONS} name
 * @param {string} label
 * @param {() => unknown} click
 */
export function iconButton(name, label, click) {
  const [icon, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  icon.setAttribute("viewBox", "0 0 16 16");
  path.setAttribute("d", ICONS[name]);
  return h(
    "button",
    { type: "button", class: "icon", title: label, "aria-label": label, click },
    fill(icon, path),
  );
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {Record<string, string>} options Their captions, by value.
 * @param {string} chosen
 * @param {(value: string) => unknown} choose
 */
export function segments(label, options, chosen, choose) {
  const buttons = Object.entries(options).map(([value, caption]) => {
    const click = () => {
      buttons.forEach((other) => (other.ariaPressed = `${other === button}`));
      choose(value);
    };
    const button = h("button", { type: "button", "aria-pressed": `${value === chosen}`, click }, caption);
    return button;
  });
  return h("div", { class: "segments", role: "group", "aria-label": label }, ...buttons);
}

/** @param {string} text */
export function toast(text) {
  const note = h("div", { class: "toast", role: "status" }, text);
  document.body.append(note);
  setTimeout(() => note.remove(), 4000);
}

/**
 * Browsers keep the clipboard from pages that came over plain HTTP.
 * @param {string} text
 */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}
