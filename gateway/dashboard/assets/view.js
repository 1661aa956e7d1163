// What is on show lives in the address, as #/APP/TAB, so that links and the back button work.
export function place() {
  const [, app = "", tab = "wakes"] = location.hash.match(/^#\/([\w-]+)(?:\/(\w+))?$/) ?? [];
  return { app, tab };
}

export const linkTo = (app, tab) => `#/${app}${tab ? `/${tab}` : ""}`;

export const refresh = () => dispatchEvent(new Event("refresh"));
