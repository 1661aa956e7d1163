"""Counts its requests in memory, so that a wake shows in its answers."""
import itertools
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

count = itertools.count(1)


class Counter(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # headers and body leave in one packet

    def do_GET(self):
        body = b"" if self.path == "/healthz" else b"count: %d\n" % next(count)
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


port = int(os.environ.get("PORT", 8080))
ThreadingHTTPServer.request_queue_size = 1024
server = ThreadingHTTPServer(("", port), Counter)
print("listening on", port, flush=True)
server.serve_forever()
