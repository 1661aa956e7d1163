// Serves the handler that the file named on the command line exports.
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { pathToFileURL } from "node:url";

const exported = await import(pathToFileURL(process.argv[2]));
const fallback = exported.default;
const handler = exported.handler ?? fallback?.handler ?? fallback?.fetch?.bind(fallback) ?? fallback;
if (typeof handler !== "function") {
  console.error(`${process.argv[2]} exports no handler: write "export function handler(request) {...}"`);
  process.exit(1);
}

function toRequest(req) {
  const scheme = req.headers["x-forwarded-proto"] ?? "http";
  const body = ["GET", "HEAD"].includes(req.method) ? undefined : Readable.toWeb(req);
  return new Request(`${scheme}://${req.headers.host}${req.url}`, { method: req.method, headers: req.headers, body, duplex: "half" });
}

function toResponse(result) {
  if (result instanceof Response) return result;
  if (result === undefined || result === null) return new Response(null, { status: 204 });
  if (typeof result === "string" || result instanceof Uint8Array) return new Response(result);
  return new Response(JSON.stringify(result), { headers: { "content-type": "application/json" } });
}

async function respond(req, res) {
  if (!fallback?.fetch && handler.length >= 2) return handler(req, res);
  const response = toResponse(await handler(toRequest(req)));
  res.writeHead(response.status, [...response.headers].flat());
  if (response.body) await pipeline(Readable.fromWeb(response.body), res);
  else res.end();
}

// Node loads its fetch classes at first use; this puts them in the seed.
new Response("");

createServer((req, res) =>
  respond(req, res).catch((error) => {
    console.error(error);
    if (res.headersSent) res.destroy();
    else res.writeHead(500).end("Internal Server Error\n");
  }),
).listen(process.env.PORT);
