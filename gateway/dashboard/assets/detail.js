import { action } from "./actions.js";
import { appPath, get, getIfAllowed } from "./api.js";
import { $, h, render } from "./dom.js";
import { badge, bytes, duration, empty, when } from "./format.js";
import { linkTo, place } from "./view.js";
import { wakesTab } from "./wakes.js";

const tabs = [
  { name: "wakes", path: "/events", show: wakesTab },
  { name: "logs", path: "/logs?tail=500", show: logsTab },
  { name: "releases", path: "/releases", show: releasesTab },
  { name: "checkpoints", path: "/checkpoints", show: checkpointsTab },
  { name: "events", path: "/events", show: eventsTab },
];

const back = () => h("a", { class: "back", href: "#/" }, "← All apps");

export async function loadDetail() {
  const { app: name, tab: wanted } = place();
  if (!name) return () => render($("detail"), empty("Choose an app to see its wakes, logs, releases and checkpoints."));
  const tab = tabs.find((tab) => tab.name === wanted) ?? tabs[0];
  const [app, data] = await Promise.allSettled([get(appPath(name)), getIfAllowed(appPath(name) + tab.path)]);
  if (app.reason?.kind === "not_found") return () => render($("detail"), back(), empty(`There is no app named ${name}.`));
  if (app.reason) throw app.reason;
  return () => {
    const content = data.reason ? h("p", { class: "problem" }, data.reason.message)
      : data.value === null ? empty("This token may not see that.")
      : tab.show(app.value, data.value);
    const links = tabs.map((other) => h("a", { href: linkTo(name, other.name), "aria-current": other === tab && "page" }, other.name));
    render($("detail"), back(), heading(app.value), facts(app.value), h("nav", { "aria-label": "Views" }, links), h("div", { id: "tab" }, content));
  };
}

function heading(app) {
  const { name, state } = app;
  const buttons = [
    action(app, "Wake", { path: "/wake", off: state === "running" }),
    action(app, "Sleep", { path: "/sleep", body: { to: "hibernated" }, off: state !== "running" && state !== "paused" }),
    action(app, "Fork", {
      path: "/fork",
      question: { title: `Fork ${name}`, text: "The copy starts with this app's memory and disks as they are now.", name: `${name}-copy` },
      then: (copy) => (location.hash = linkTo(copy.name)),
    }),
    action(app, "Remove", {
      method: "DELETE",
      question: { title: `Remove ${name}?`, text: "It stops answering at once. Its data can be had back for 7 days." },
      then: () => (location.hash = "#/"),
    }),
  ];
  return h("div", { class: "heading" },
    h("div", {}, h("h2", {}, name, " ", badge(state)), h("a", { href: app.url, target: "_blank", rel: "noopener noreferrer" }, app.url)),
    h("div", { class: "actions" }, buttons),
    h("p", { class: "problem" }, app.error));
}

function facts(app) {
  const all = [
    ["Memory", bytes(app.memory_bytes)],
    ["Own disk", bytes(app.disk_bytes)],
    ["Generation", app.generation && h("code", {}, app.generation.slice(0, 12))],
    ["Node", app.node],
    ["Preview of", app.preview_of && h("a", { href: linkTo(app.preview_of) }, app.preview_of)],
    ["Expires", app.expires && when(app.expires)],
    ["Woken by", app.woken_by],
    ["Why awake", app.awake_reason],
  ];
  return h("dl", { class: "facts" }, all.filter(([, value]) => value).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

function table(columns, rows, nothing) {
  if (rows.length === 0) return empty(nothing);
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map((name) => h(name ? "th" : "td", {}, name)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))));
}

function logsTab(app, text) {
  if (!text) return empty("The app has written nothing yet.");
  const plain = text.slice(-200_000).replace(/\x1b\[[0-9;]*[A-Za-z]/g, "");
  return h("div", { class: "logs", tabindex: 0, role: "region", "aria-label": "Logs" }, h("pre", {}, plain));
}

function releasesTab(app, releases) {
  const rollBack = (release) => action(app, "Roll back", {
    path: "/rollback",
    body: { generation: release.generation },
    question: { title: `Roll ${app.name} back to v${release.number}?`, text: "It gets that release's code and a new root disk. Volumes stay as they are." },
  });
  return table(["Release", "Made", "Generation", ""], releases.toReversed().map((release) => [
    [h("b", {}, `v${release.number} `), release.reason], when(release.created), h("code", {}, release.generation.slice(0, 12)),
    release.live ? h("span", { class: "state", "data-state": "running" }, "live") : rollBack(release),
  ]), "No deploy has succeeded yet.");
}

function checkpointsTab(app, checkpoints) {
  const restore = ({ id }) => action(app, "Restore", {
    path: "/restore",
    body: { checkpoint: id },
    question: { title: `Restore ${app.name} to ${id}?`, text: "Memory, root disk and volumes are rewound. What they replace can be had back for 7 days." },
  });
  const rows = checkpoints.toSorted((a, b) => new Date(b.created) - new Date(a.created)).map((checkpoint) => [
    [h("b", {}, `${checkpoint.id} `), checkpoint.reason], when(checkpoint.created),
    duration(checkpoint.resume_gap_ms), bytes(checkpoint.disk_bytes), restore(checkpoint),
  ]);
  return [
    table(["Checkpoint", "Made", "Pause", "New data", ""], rows, "No checkpoints yet."),
    h("div", { class: "actions" }, action(app, "Checkpoint", { path: "/checkpoints" })),
  ];
}

function eventsTab(app, events) {
  const rows = events.slice(-200).reverse().map((event) => [when(event.time), h("b", {}, event.kind), h("span", { class: "message" }, event.message)]);
  return table(["When", "Kind", "What happened"], rows, "Nothing has happened yet.");
}
