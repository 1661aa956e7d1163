import { appPath, call } from "./api.js";
import { $, h } from "./dom.js";
import { refresh } from "./view.js";

const busy = new Set(); // names of the apps with a call under way
let noticeTimer;

function notify(text, failed) {
  clearTimeout(noticeTimer);
  $("notice").textContent = text;
  $("notice").className = failed ? "problem" : "";
}

$("notice").onclick = () => getSelection().isCollapsed && notify("");
addEventListener("keydown", (event) => event.key === "Escape" && notify(""));
$("ask-no").onclick = () => $("ask").close();

// Resolves to null if the user declines. With a name, it asks for one.
function ask(verb, { title, text, name }) {
  const dialog = $("ask");
  $("ask-title").textContent = title;
  $("ask-text").textContent = text;
  $("ask-yes").textContent = verb;
  $("ask-name").hidden = $("ask-name").disabled = !name;
  $("ask-name").value = name ?? "";
  dialog.returnValue = "";
  dialog.showModal();
  $("ask-name").select();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? { name: $("ask-name").value.trim() } : null);
  });
}

// A button that makes one call for an app. It is never truly disabled, which would drop the focus.
export function action(app, verb, { method = "POST", path = "", body, question, off, then }) {
  const disabled = off || busy.has(app.name);
  const onclick = async () => {
    const answer = !disabled && (question ? await ask(verb, question) : {});
    if (!answer) return;
    busy.add(app.name);
    notify(`${verb} ${app.name}…`);
    refresh();
    try {
      const result = await call(method, appPath(app.name) + path, question?.name ? answer : body);
      notify(`${verb} ${app.name}: done`);
      noticeTimer = setTimeout(() => notify(""), 3000);
      then?.(result);
    } catch (error) {
      notify(`${verb} ${app.name}: ${error.message}`, true);
    }
    busy.delete(app.name);
    refresh();
  };
  return h("button", { onclick, "data-action": verb, "aria-disabled": disabled ? "true" : false }, verb);
}
