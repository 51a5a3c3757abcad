"""--config with a model on the Hub, through the real client and a server on loopback."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import support as s

COMMITS = {"main": "a" * 40, "v2": "b" * 40, "refs/pr/7": "c" * 40, "d" * 40: "d" * 40}
LOAD = "import sys; from converters.planning import model_files; print(model_files.load(sys.argv[1]).config['commit'])"


class Hub(BaseHTTPRequestHandler):
    """Has one model, whose config names the commit that it belongs to."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path.startswith("/org/model/resolve/"):
            commit = path.split("/")[4]
            self.answer(200, {"commit": commit}, {"X-Repo-Commit": commit})
        elif path.startswith("/api/models/org/model/tree/"):
            size = len(json.dumps({"commit": COMMITS["main"]}))
            self.answer(200, [{"type": "file", "path": "config.json", "size": size, "oid": path[-40:]}])
        elif commit := COMMITS.get(path.partition("/revision/")[2] or "main"):
            self.answer(200, {"id": "org/model", "sha": commit, "siblings": [{"rfilename": "config.json"}]})
        else:
            self.answer(404, {"error": "Invalid rev id"}, {"X-Error-Code": "RevisionNotFound"})

    do_HEAD = do_GET

    def answer(self, status, document, headers=()):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in dict(
            headers, **{"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest()}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def load(tmp_path):
    """The client reads its settings when it is imported, so each load is a process."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = s.hub_environment(server.server_port, tmp_path)
    yield lambda name: subprocess.run(
        [sys.executable, "-c", LOAD, name], env=environment, capture_output=True, text=True
    )
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("revision", COMMITS)
def test_a_revision_chooses_the_config(revision, load):
    result = load("org/model" if revision == "main" else f"org/model@{revision}")
    assert result.stdout.strip() == COMMITS[revision], result.stderr


def test_an_unknown_revision_is_named(load):
    assert (
        "MappingError: org/model@v3 is no file or folder, and the Hub does not give it" in load("org/model@v3").stderr
    )
