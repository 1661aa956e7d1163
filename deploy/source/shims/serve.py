"""Serves the handler that the file named on the command line defines."""
import importlib.util
import inspect
import json
import os
import sys
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

sys.path[0] = os.path.dirname(sys.argv[1])
spec = importlib.util.spec_from_file_location("function", sys.argv[1])
module = sys.modules["function"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
handler = getattr(module, "handler", None)
if not callable(handler):
    sys.exit(f"{sys.argv[1]} has no handler: write 'def handler(request):'")
if inspect.iscoroutinefunction(handler):
    import asyncio

    def handler(request):
        return asyncio.run(module.handler(request))


class Request:
    def __init__(self, method, target, headers, body):
        self.method, self.headers, self.body = method, headers, body
        self.path, _, query = target.partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True))

    def json(self):
        return json.loads(self.body)


def encode(result):
    """Turns a body, (body, status) or (body, status, headers) into all three."""
    parts = result if isinstance(result, tuple) else (result,)
    body, status, headers = parts + (None, 200, {})[len(parts):]
    if body is None or isinstance(body, str):
        kind, body = "text/plain; charset=utf-8", (body or "").encode()
    elif isinstance(body, bytes):
        kind = "application/octet-stream"
    else:
        kind, body = "application/json", json.dumps(body).encode()
    given = {name.lower(): value for name, value in headers.items()}
    return body, int(status), {"content-type": kind, **given, "content-length": len(body)}


class Server(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def respond(self):
        request = Request(self.command, self.path, self.headers, self.read_body())
        try:
            body, status, headers = encode(handler(request))
        except Exception:
            traceback.print_exc()
            body, status, headers = encode(("Internal Server Error\n", 500))
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond


ThreadingHTTPServer.request_queue_size = 1024
ThreadingHTTPServer(("", int(os.environ["PORT"])), Server).serve_forever()
