"""An HTTP proxy on loopback, in front of the tests' S3 server, that fails on request."""

import contextlib
import http.client
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RESET = "reset"
SLOW_DOWN = (503, "SlowDown", "Please reduce your request rate.")
INTERNAL_ERROR = (500, "InternalError", "We encountered an internal error.")
EXPIRED = (400, "ExpiredToken", "The provided token has expired.")


def is_part(request):
    return request.command == "PUT" and "partNumber=" in request.path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        fault = self.server.fault(self)
        if fault == RESET:
            self.rfile.read(int(self.headers.get("Content-Length", 0)) // 2)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return self.connection.close()
        body = self.read_body()
        if fault:
            status, code, message = fault
            error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
            return self.reply(status, [("Content-Length", str(len(error)))], error)
        headers = {
            key: value for key, value in self.headers.items() if key.lower() not in ("transfer-encoding", "expect")
        }
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream, timeout=60)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            answer = upstream.getresponse()
            content = answer.read()
        kept = [pair for pair in answer.getheaders() if pair[0].lower() not in ("connection", "transfer-encoding")]
        length = [] if answer.getheader("Content-Length") else [("Content-Length", str(len(content)))]
        return self.reply(answer.status, kept + length, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().split(b";")[0], 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def fault(self, request):
        """Replace this. It may sleep, and returns None to relay the request, RESET, or an error to answer with."""

    def before(self, location):
        return location.model_copy(update={"endpoint": self.url})

    def handle_error(self, *_):
        pass  # clients hang up on a proxy that misbehaves


@contextlib.contextmanager
def fault_proxy(endpoint, tls=None):
    with _Proxy(("127.0.0.1", 0), _Handler) as proxy:
        proxy.upstream, proxy.url = endpoint.removeprefix("http://"), f"http://127.0.0.1:{proxy.server_port}"
        if tls:
            proxy.socket, proxy.url = (
                tls.wrap_socket(proxy.socket, server_side=True),
                proxy.url.replace("http", "https"),
            )
        threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
