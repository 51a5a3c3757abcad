"""A Hub on loopback with one repository, me/tiny. It stores weights through LFS, and large ones in parts."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPO, TOKEN, SIGNATURE = "me/tiny", "hf_made_up", "signed-by-the-mock"
PART_BYTES = 4_000_000


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # None while there is no repository.
        self.private = None
        self.private_by_default = False
        self.role = "write"
        self.files, self.objects, self.parts = {}, {}, {}
        self.ignored = set()
        self.commits = 0
        self.requests = []
        # By route: a function that runs first. If it returns a status and a message, they are the answer.
        self.before = {}

    @property
    def head(self):
        return f"{self.commits:040x}"

    def holding(self, files, private=True):
        self.private, self.files = private, dict(files)

    def handle_error(self, request, client_address):
        """A client that is stopped breaks its connection."""


def _is_lfs(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def _oid(name, data):
    if _is_lfs(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("/api/whoami-v2", "whoami"),
        ("/api/repos/create", "create"),
        ("/api/validate-yaml", "validate"),
        (f"/api/models/{REPO}/tree/", "tree"),
        (f"/api/models/{REPO}/preupload/main", "preupload"),
        (f"/api/models/{REPO}/commit/main", "commit"),
        ("/api/models/", "info"),
        (f"/{REPO}/resolve/", "resolve"),
        (f"/{REPO}.git/info/lfs/objects/batch", "batch"),
        ("/store/", "store"),
        ("/part/", "part"),
        ("/complete/", "complete"),
    )

    def do_GET(self):
        self.hub, path = self.server, unquote(self.path.partition("?")[0])
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        prefix, route = next(each for each in self.ROUTES if path.startswith(each[0]))
        self.hub.requests.append(route)
        refusal = self.hub.before.get(route, lambda: None)()
        is_signed = route in ("store", "part", "complete")
        if refusal:
            self.reply(refusal[0], {"error": refusal[1], "errors": [{"message": refusal[1]}]})
        elif not is_signed and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.reply(401, {"error": f"Refused {self.headers['Authorization']}"})
        else:
            getattr(self, route)(path.removeprefix(prefix))

    do_POST = do_PUT = do_GET

    def reply(self, status, content=b"{}", headers=()):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(data))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass

    def whoami(self, _):
        self.reply(200, {"name": "me", "auth": {"accessToken": {"role": self.hub.role}}})

    def create(self, _):
        exists = self.hub.private is not None
        if not exists:
            visibility = json.loads(self.body).get("visibility")
            self.hub.private = visibility == "private" if visibility else self.hub.private_by_default
            self.hub.files[".gitattributes"] = b"*.safetensors filter=lfs"
        self.reply(409 if exists else 200, {"url": f"{self.hub.url}/{REPO}"})

    def validate(self, _):
        self.reply(200)

    def info(self, name):
        if self.hub.private is None or not name.startswith(REPO):
            self.reply(404, headers=[("X-Error-Code", "RepoNotFound")])
        else:
            self.reply(200, {"id": REPO, "private": self.hub.private, "sha": self.hub.head})

    def tree(self, _):
        self.reply(200, [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.hub.files])

    def resolve(self, rest):
        self.reply(200, self.hub.files[rest.partition("/")[2]])

    def preupload(self, _):
        answers = []
        for name in (file["path"] for file in json.loads(self.body)["files"]):
            answer = {"path": name, "uploadMode": "lfs" if _is_lfs(name) else "regular"}
            answer["shouldIgnore"] = name in self.hub.ignored
            if name in self.hub.files:
                answer["oid"] = _oid(name, self.hub.files[name])
            answers.append(answer)
        self.reply(200, {"files": answers})

    def batch(self, _):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            oid, url = each["oid"], self.hub.url
            if oid in self.hub.objects:
                continue
            upload = {"href": f"{url}/store/{oid}?signature={SIGNATURE}"}
            if each["size"] > PART_BYTES:
                numbers = range(1, -(-each["size"] // PART_BYTES) + 1)
                parts = {str(number): f"{url}/part/{oid}/{number}" for number in numbers}
                upload = {"href": f"{url}/complete/{oid}", "header": {"chunk_size": str(PART_BYTES), **parts}}
            each["actions"] = {"upload": upload}
        self.reply(200, {"objects": objects})

    def store(self, oid):
        self.hub.objects[oid] = self.body
        self.reply(200)

    def part(self, name):
        self.hub.parts[name] = self.body
        self.reply(200, headers=[("ETag", name)])

    def complete(self, oid):
        self.hub.objects[oid] = b"".join(self.hub.parts[part["etag"]] for part in json.loads(self.body)["parts"])
        self.reply(200)

    def commit(self, _):
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", self.hub.head) != self.hub.head:
            self.reply(412, {"error": "A commit has happened since. Please refresh and try again."})
            return
        for line in lines:
            value = line["value"]
            if line["key"] == "deletedFile":
                del self.hub.files[value["path"]]
            elif line["key"] == "lfsFile":
                self.hub.files[value["path"]] = self.hub.objects[value["oid"]]
            else:
                self.hub.files[value["path"]] = base64.b64decode(value["content"])
        self.hub.commits += 1
        self.reply(200, {"commitUrl": f"{self.hub.url}/{REPO}/commit/{self.hub.head}", "commitOid": self.hub.head})
