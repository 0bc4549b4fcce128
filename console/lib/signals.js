// How each of the views' signals is captioned and scaled.

/** @typedef {{ caption: string, unit: string, scale: number, digits: 0 | 1, most?: number }} Signal */

/** @type {Record<string, Signal>} */
export const SIGNALS = {
  utilisation: { caption: "Utilisation", unit: "%", scale: 1, digits: 0, most: 100 },
  tensor_activity: { caption: "Tensor", unit: "%", scale: 100, digits: 0, most: 100 },
  clock: { caption: "Clock", unit: " MHz", scale: 1, digits: 0 },
  power: { caption: "Power", unit: " W", scale: 1, digits: 0 },
  temperature: { caption: "Temperature", unit: " °C", scale: 1, digits: 0 },
  memory_used: { caption: "Memory", unit: " GiB", scale: 1 / 1024, digits: 1 },
};

/** @param {string[]} signals */
export function captions(...signals) {
  return Object.fromEntries(signals.map((signal) => [signal, SIGNALS[signal].caption]));
}
