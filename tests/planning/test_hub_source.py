"""A Hub ID as the source, through the real client and a server on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import safetensors.numpy
import support as s
from published import tiny_folder

from converters.planning import hub
from converters.planning.locating import locate_source
from converters.storage import locate

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `files` as org/model, and notes in `fetched` which of them are asked for."""

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        if path.startswith("/org/model/resolve/"):
            name = path.split("/", 5)[5]
            self.server.fetched.add(name)
            self.answer(200, files[name], {"X-Repo-Commit": COMMIT})
        elif path.startswith("/api/models/org/model/tree/"):
            listing = [{"type": "file", "path": n, "size": len(files[n]), "oid": digest(files[n])} for n in files]
            self.answer(200, json.dumps(listing).encode())
        elif path.startswith("/api/models/org/model"):
            model = {"id": "org/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self.answer(200, json.dumps(model).encode())
        else:
            self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body), "ETag": digest(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.fetched = {}, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def convert(server, tmp_path):
    """The client reads its settings when it is imported, so each command is a process."""
    environment = s.hub_environment(server.server_port, tmp_path / "home")
    return lambda *arguments: subprocess.run(
        [sys.executable, "-m", "converters", *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True
    )


@pytest.mark.parametrize("shard_size", ["30kB", "1GB"])
def test_only_the_files_that_are_needed_are_downloaded(shard_size, server, convert, tmp_path, out):
    model = tiny_folder(tmp_path / "model", shard_size=shard_size)
    needed = s.contents(model) | {"tokenizer_config.json": b"{}"}
    others = ["pytorch_model.bin", "consolidated.safetensors", "original/model.safetensors", "modeling.py"]
    server.files = needed | dict.fromkeys(others, b"other")
    done = convert("export", "org/model@v2", out)
    assert done.returncode == 0, done.stderr
    assert server.fetched == needed.keys()
    s.assert_same(s.load(out), s.load(model))
    assert s.read_json(out / "conversion.json")["source"]["step"] == COMMIT
    assert (out / "tokenizer_config.json").exists()
    assert "equal byte for byte" in convert("verify", out, "--source", "org/model").stdout


def test_like_takes_an_id(server, convert, tmp_path, out):
    weights = {"fc.weight": s.normal(3, 5), "fc.bias": s.normal(3)}
    server.files = {"model.safetensors": safetensors.numpy.save(weights)}
    s.write(tmp_path / "twin.py", "from torch import nn\ndef net():\n    return nn.Sequential(nn.Linear(5, 3))\n")
    done = convert("export", "org/model", out, "--like=twin.py:net")
    assert done.returncode == 0, done.stderr
    s.assert_same(s.load(out), {"0.weight": weights["fc.weight"], "0.bias": weights["fc.bias"]})


def test_a_lora_base_takes_an_id(server, convert, tmp_path, out):
    tuned = s.ROOT / "examples/tunix-lora"
    server.files = s.contents(tuned / "base")
    merging = ["--lora=merge", "--lora-alpha=5", "--base"]
    done = convert("export", tuned / "run", out, *merging, "org/model")
    assert done.returncode == 0, done.stderr
    s.succeed("export", tuned / "run", tmp_path / "plain", *merging, tuned / "base")
    s.assert_same(s.load(out), s.load(tmp_path / "plain"))
    verified = convert("verify", out, "--source", tuned / "run", "--base=org/model")
    assert "equal byte for byte" in verified.stdout, verified.stderr


def test_a_base_on_the_hub_shows_that_it_has_the_factors_already(server, convert, tmp_path, out):
    tuned = s.ROOT / "examples/tunix-lora"
    merging = ["--lora=merge", "--lora-alpha=5", "--base"]
    s.succeed("export", tuned / "run", tmp_path / "merged", *merging, tuned / "base")
    server.files = s.contents(tmp_path / "merged")
    done = convert("export", tuned / "run", out, *merging, "org/model")
    assert (done.returncode, "merged in already" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("org/model", ["config.json", "pytorch_model.bin"], "never opened"),
        ("org/model", ["adapter_config.json", "adapter_model.safetensors"], "PEFT adapter"),
        ("org/model", ["model.onnx"], "has neither model.safetensors nor its index"),
        ("org/other", [], "org/other is no file or folder, and the Hub does not give it"),
    ],
)
def test_a_repository_without_a_model_is_refused(name, files, message, server, convert, out):
    server.files = dict.fromkeys(files, b"{}")
    done = convert("export", name, out)
    assert (done.returncode, message in done.stderr) == (3, True), done.stderr
    assert all(file.endswith(".json") for file in server.fetched)


@pytest.mark.parametrize(
    "path",
    ["run", "checkpoints/run", "chekpoints/run", "./a/b", "a/b/", "a/b/c", "a/1000", "a/b.npz", "~/b", Path("a/b")],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("checkpoints")
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("The Hub was asked."))
    assert locate_source(path) == locate(path)
    assert locate_source("org/model", "tf2hf") == locate("org/model")
