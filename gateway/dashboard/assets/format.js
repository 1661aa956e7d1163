import { h } from "./dom.js";

export const count = (n) => n.toLocaleString("en");

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  return `${+n.toFixed(n < 100 ? 1 : 0)}\u00a0${units[unit]}`;
}

export function duration(ms) {
  if (ms >= 1000) return `${+(ms / 1000).toFixed(2)} s`;
  return `${+ms.toFixed(ms < 1 ? 2 : ms < 100 ? 1 : 0)} ms`;
}

const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

export function when(instant) {
  const date = new Date(instant);
  const seconds = (date - Date.now()) / 1000;
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => Math.abs(seconds) >= size) ?? [];
  const text = unit ? relative.format(Math.trunc(seconds / size), unit) : "just now";
  return h("time", { datetime: instant, title: date.toLocaleString() }, text);
}

export const badge = (state) => h("span", { class: "state", "data-state": state }, state);

export const empty = (text) => h("p", { class: "empty" }, text);
