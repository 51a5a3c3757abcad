"""S3 and GCS emulators as processes on loopback, each behind a proxy that records requests and injects faults."""

import http.client
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

BUCKET = "models"
SERVERS = {
    "s3": ["-m", "moto.server", "--host=127.0.0.1", "--port={port}"],
    "gs": [
        "-m",
        "gcp_storage_emulator",
        "start",
        "--host=127.0.0.1",
        "--port={port}",
        "--in-memory",
        f"--default-bucket={BUCKET}",
    ],
}


class Request(NamedTuple):
    method: str
    path: str
    is_signed: bool
    received: int


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, size = self.server, int(self.headers.get("Content-Length", 0))
        body = self.receive(size)
        if len(body) < size:
            # The client has left. The GCS emulator would wait for the rest for ever, and serve nobody else.
            self.close_connection = True
            return
        if status := proxy.fault(self.command, unquote(self.path)):
            proxy.injected.append(status)
            headers, answer = [], b""
        else:
            status, headers, answer = proxy.answer(self, body)
        proxy.log.append(Request(self.command, unquote(self.path), "Authorization" in self.headers, len(answer)))
        self.send_response_only(status)
        for key, value in headers:
            if key.lower() not in ("connection", "transfer-encoding", "content-length") or self.command == "HEAD":
                self.send_header(key, value.replace(f":{proxy.emulator_port}/", f":{proxy.server_port}/"))
        if self.command != "HEAD" or not headers:
            self.send_header("Content-Length", str(len(answer)))
        with suppress(ConnectionError):
            self.end_headers()
            self.send(answer)

    def receive(self, size):
        return self.rfile.read(size)

    def send(self, answer):
        self.wfile.write(answer)

    def ask_emulator(self, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.emulator_port)
        with self.server.turns, closing(connection):
            sent = {key: value for key, value in self.headers.items() if key != "Expect"}
            connection.request(self.command, self.path, body, sent)
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, scheme, emulator_port, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.scheme, self.emulator_port = scheme, emulator_port
        # The GCS emulator serves one request at a time, and resets connections if more than five are waiting.
        self.turns = threading.Semaphore(4 if scheme == "gs" else 64)
        self.reset()

    def reset(self):
        self.log = []
        # Gives a status to answer with in the emulator's place, or None.
        self.fault = lambda method, path: None
        self.injected = []
        # Takes the request and its body, and gives a status, headers and a body.
        self.answer = Forwarder.ask_emulator

    def handle_error(self, request, client_address):
        """A killed client breaks its connections."""


def settings(scheme, port):
    if scheme == "gs":
        return {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    return keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}


@contextmanager
def emulator(scheme, handler=Forwarder):
    port = free_port()
    command = [sys.executable, *(word.format(port=port) for word in SERVERS[scheme])]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                with suppress(ConnectionError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request(*(("PUT", f"/{BUCKET}") if scheme == "s3" else ("GET", "/")))
                    connection.getresponse()
                    break
                time.sleep(0.1)
            with Proxy(scheme, port, handler) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                yield proxy
                proxy.shutdown()
        finally:
            process.kill()
