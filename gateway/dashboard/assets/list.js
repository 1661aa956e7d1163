import { get, getIfAllowed } from "./api.js";
import { $, h, render } from "./dom.js";
import { badge, bytes, count, empty, when } from "./format.js";
import { linkTo, place, refresh } from "./view.js";

// The server filters and pages, so the page costs the same with ten apps or ten thousand.
const pageSize = 50;
const states = ["running", "paused", "hibernated", "archived", "failed"];
let offset = 0;

// Like every loader, it returns a function that shows what was loaded.
export async function loadList() {
  const query = new URLSearchParams({ name: $("search").value.trim(), state: $("state").value, offset, limit: pageSize });
  const [page, totals] = await Promise.all([get(`/v1/apps?${query}`), getIfAllowed("/v1/totals")]);
  return () => {
    if (offset > 0 && offset >= page.total) return turnTo(Math.max(0, Math.ceil(page.total / pageSize) - 1) * pageSize);
    const nothing = query.get("name") || query.get("state") ? "No app matches." : ["No apps yet. Run ", h("code", {}, "torpor deploy"), " in a project."];
    render($("totals"), totals && tiles(totals));
    render($("apps"), page.total ? page.apps.map(row) : h("li", {}, empty(nothing)));
    render($("range"), page.total > 0 && `${count(offset + 1)}–${count(offset + page.apps.length)} of ${count(page.total)}`);
    $("previous").disabled = offset === 0;
    $("next").disabled = offset + pageSize >= page.total;
  };
}

function row(app) {
  const { app: chosen, tab } = place();
  const notes = [app.preview_of && `preview of ${app.preview_of}`, app.private && "private"].filter(Boolean).map((note) => `${note} · `);
  return h("li", {},
    h("a", { href: linkTo(app.name, tab), "aria-current": app.name === chosen && "true" },
      h("b", {}, app.name), badge(app.state),
      h("small", {}, notes, app.last_request ? ["used ", when(app.last_request)] : "no recent request"),
      h("small", {}, bytes(app.disk_bytes))));
}

function tiles(totals) {
  const tile = (name, value, note, bar) => h("div", { class: "panel" }, h("dt", {}, name), h("dd", {}, h("strong", {}, value), bar, h("small", {}, note)));
  const bar = (parts) => h("span", { class: "bar" }, parts.map(([state, share]) => h("i", { "data-state": state, style: `flex: ${share}` })));
  const found = states.filter((state) => totals.states[state]).map((state) => [state, totals.states[state]]);
  const used = Math.min(1, totals.memory_used_bytes / totals.memory_budget_bytes) || 0;
  return [
    tile("Apps", count(totals.apps), found.map(([state, n]) => `${count(n)}\u00a0${state}`).join(", "), bar(found)),
    tile("Memory in use", bytes(totals.memory_used_bytes), `of a budget of ${bytes(totals.memory_budget_bytes)}`, bar(used ? [["running", used]] : [])),
    tile("Memory saved", bytes(totals.memory_saved_bytes), "by apps that sleep with no VM"),
    tile("Disk saved", bytes(totals.disk_saved_bytes), `on full images; ${bytes(totals.disk_used_bytes)} is used`),
  ];
}

function turnTo(next) {
  offset = Math.max(0, next);
  $("apps").scrollTop = 0;
  refresh();
}

$("search").oninput = $("state").onchange = () => turnTo(0);
$("previous").onclick = () => turnTo(offset - pageSize);
$("next").onclick = () => turnTo(offset + pageSize);

$("list").onkeydown = (event) => {
  const stops = [$("search"), ...$("apps").querySelectorAll("a")];
  const at = stops.indexOf(event.target);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (at < 0 || !step) return;
  event.preventDefault();
  stops[at + step]?.focus();
};

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  $("search").focus();
  $("search").select();
});
