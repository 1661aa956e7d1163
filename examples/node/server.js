// Counts its requests in memory, so that a wake shows in its answers.
const http = require("node:http");

const port = process.env.PORT ?? 8080;
let count = 0;

http
  .createServer((request, response) => {
    response.setHeader("Content-Type", "text/plain");
    response.end(request.url === "/healthz" ? "" : `count: ${++count}\n`);
  })
  .listen(port, () => console.log(`listening on ${port}`));
