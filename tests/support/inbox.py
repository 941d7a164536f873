"""A webhook's receiver, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def receive(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.received.append((self.path, json.loads(body) if body else None))
        self.send_response(status)
        self.end_headers()

    do_GET = do_POST = receive

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.received, server.statuses = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
