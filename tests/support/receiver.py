"""A webhook on the loopback interface that keeps what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET_PATH = "/services/T000/B000/s3cr3t-hook"


class Receiver(ThreadingHTTPServer):
    """`respond(body)` gives a status and headers; `bodies` holds what it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{SECRET_PATH}"
        self.respond = lambda body: (200, {})
        self.bodies = []
        self.requests = 0

    @property
    def texts(self):
        return [body["text"] for body in self.bodies]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests += 1
        status, headers = self.server.respond(body)
        if status == 200:
            self.server.bodies.append(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_args):
        pass
