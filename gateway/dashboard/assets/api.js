// The token is in session storage, which belongs to this origin and tab. A cookie would be sent
// with requests that apps' pages make, since they are of the same site.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (secret) => sessionStorage.setItem("token", secret),
  forget: () => sessionStorage.removeItem("token"),
};

export class Refusal extends Error {
  constructor({ kind, message }) {
    super(message);
    this.kind = kind;
  }
}

export const appPath = (name) => `/v1/apps/${encodeURIComponent(name)}`;

// Returns the answer's JSON or text, or the result of a call that streams its progress.
export async function call(method, path, body) {
  const response = await fetch(path, {
    method,
    credentials: "omit",
    headers: { Authorization: `Bearer ${encodeURI(token.get())}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: method === "GET" ? AbortSignal.timeout(30_000) : null,
  });
  const type = response.headers.get("Content-Type") ?? "";
  const text = await response.text();
  if (!type.includes("json")) {
    if (response.ok) return text;
    throw new Error(`the server answered ${response.status}`);
  }
  const streamed = type.includes("ndjson");
  const answer = JSON.parse(streamed ? text.trimEnd().split("\n").at(-1) : text);
  if (response.ok && !streamed) return answer;
  if (answer.result) return answer.result;
  throw new Refusal(answer.error ?? { message: "the answer was cut short" });
}

export const get = (path) => call("GET", path);

// For what a token that is limited to previews may not see.
export const getIfAllowed = (path) =>
  get(path).catch((error) => {
    if (error.kind !== "forbidden") throw error;
    return null;
  });
