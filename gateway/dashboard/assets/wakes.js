import { h } from "./dom.js";
import { duration, empty, when } from "./format.js";
import { refresh } from "./view.js";

const shown = 40;
let pinned; // the start of the wake that was chosen; otherwise the newest is shown

const total = (wake) => wake.stages.reduce((sum, stage) => sum + stage.ms, 0);
const origin = (wake) => (wake.from === "boot" ? "cold boot" : `from ${wake.from}`);

export function wakesTab(app, events) {
  const wakes = events.filter((event) => event.wake).map((event) => event.wake).slice(-shown);
  if (wakes.length === 0) return empty("No wake yet. Let the app sleep, then visit it.");
  const chosen = wakes.find((wake) => wake.start === pinned) ?? wakes.at(-1);
  return [
    h("h3", {}, `${duration(total(chosen))} ${origin(chosen)} `, h("small", {}, when(chosen.start))),
    waterfall(chosen),
    h("h3", {}, "Wake latency ", h("small", {}, "oldest first, on a log scale; choose a bar for its stages")),
    chart(wakes, chosen),
    h("p", { class: "legend" }, Object.values(Object.groupBy(wakes, (wake) => wake.from)).map(summary)),
  ];
}

function waterfall(wake) {
  const percent = (ms) => `${(100 * ms) / (total(wake) || 1)}%`;
  let elapsed = 0;
  return h("ol", { class: "waterfall", "data-state": wake.from }, wake.stages.map((stage) => {
    const style = `margin-left: min(${percent(elapsed)}, 100% - 2px); width: ${percent(stage.ms)}`;
    elapsed += stage.ms;
    return h("li", {}, h("span", {}, stage.name), h("span", { class: "track" }, h("i", { style })), h("span", {}, duration(stage.ms)));
  }));
}

// A boot takes a thousand times as long as a wake from paused, so the scale is in powers of ten.
function chart(wakes, chosen) {
  const logs = wakes.map((wake) => Math.log10(Math.max(total(wake), 0.01)));
  const low = Math.floor(Math.min(...logs) - 0.1);
  const high = Math.ceil(Math.max(...logs));
  const height = (log) => `${(100 * (log - low)) / (high - low)}%`;
  const rules = Array.from({ length: high - low + 1 }, (_, i) =>
    h("span", { class: "rule", "aria-hidden": "true", style: `bottom: ${height(low + i)}` }, h("small", {}, duration(10 ** (low + i)))));
  const bars = wakes.map((wake, i) => h("button", {
    "data-state": wake.from,
    "aria-pressed": String(wake === chosen),
    title: `${duration(total(wake))} ${origin(wake)}, ${new Date(wake.start).toLocaleString()}`,
    style: `height: ${height(logs[i])}`,
    onclick() {
      pinned = wake === wakes.at(-1) ? null : wake.start;
      refresh();
    },
  }));
  return h("div", { class: "chart" }, h("div", {}, rules), bars);
}

function summary(wakes) {
  const times = wakes.map(total).sort((a, b) => a - b);
  const text = `${origin(wakes[0])}: median ${duration(times[times.length >> 1])} of ${times.length}`;
  return h("span", { class: "state", "data-state": wakes[0].from }, text);
}
