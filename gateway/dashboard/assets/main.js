import { get, token } from "./api.js";
import { loadDetail } from "./detail.js";
import { $, render } from "./dom.js";
import { loadList } from "./list.js";
import { place } from "./view.js";

const period = 1500;
let timer;
let round = 0; // an answer to an earlier round is out of date, and is dropped

async function update() {
  clearTimeout(timer);
  const mine = ++round;
  if (!token.get()) return showSignIn();
  if (document.hidden) return;
  try {
    const [info, ...shows] = await Promise.all([get("/v1/info"), loadList(), loadDetail()]);
    if (mine !== round) return;
    render($("server"), [info.domain, info.node, `${info.vmm} (${info.accel})`].join(" · "));
    render($("offline"));
    shows.forEach((show) => show());
    showApps();
  } catch (error) {
    if (mine !== round) return;
    if (error.kind === "unauthorized") {
      token.forget();
      return showSignIn("That token is wrong, or was revoked.");
    }
    render($("offline"), `Not up to date: ${error.message}. Trying again.`);
  }
  if (mine === round) timer = setTimeout(update, period);
}

function setSignedIn(signedIn) {
  $("sign-in").hidden = signedIn;
  document.querySelector("main").hidden = $("sign-out").hidden = !signedIn;
}

function showApps() {
  const { app } = place();
  const opened = app && !document.body.classList.contains("chosen");
  setSignedIn(true);
  document.title = app ? `${app} · Torpor` : "Torpor";
  document.body.classList.toggle("chosen", app !== "");
  if (opened && !$("list").checkVisibility()) $("detail").focus(); // on a phone it took the list's place
}

function showSignIn(problem) {
  setSignedIn(false);
  for (const id of ["server", "offline", "totals", "apps", "detail"]) render($(id));
  render($("refused"), problem);
  $("token").focus();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set($("token").value.trim());
  $("token").value = "";
  update();
};

$("sign-out").onclick = () => {
  token.forget();
  update();
};

for (const event of ["hashchange", "visibilitychange", "refresh"]) addEventListener(event, update);
update();
