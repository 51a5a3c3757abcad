"""convert push, with the real client and a mock of the Hub on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import traceback

import huggingface_hub
import numpy as np
import pytest
import support as s
import transformers
from huggingface_hub import constants
from huggingface_hub.utils._runtime import is_xet_available
from made_tokenizers import ROWS, saved
from mock_hub import REPO, SIGNATURE, TOKEN, Hub

import converters
from converters.commands.push import card, hub_limits
from converters.output import manifest
from converters.storage import locate

LLAMA = (s.LLAMA_RUN, "--config", s.LLAMA_CONFIG)
RELEASED = sorted(file.parent for file in (s.DATA / "released/exports").rglob("conversion.json"))
TUNIX = s.ROOT / "examples/tunix-lora"
EXPORTS = {
    "whole": LLAMA,
    "shards": (*LLAMA, "--max-shard-size=20kB", "--sha256"),
    "pytorch": (*LLAMA, "--format=pytorch"),
    "fp8": (*LLAMA, "--quantize=fp8"),
    "dcp": (*LLAMA, "--tp=2"),
    "vllm": (*LLAMA, "--tp=2", "--tp-layout=vllm"),
    "plain": (s.LLAMA_RUN, "--mapping=raw"),
    "adapter": (TUNIX / "run", "--lora=adapter", "--lora-alpha=5", "--config", TUNIX / "base"),
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The client reads its settings once, so they are set both here and for child processes."""
    home = tmp_path / "home"
    with Hub() as server:
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith(("HF_OIDC", "HUGGING")):
                monkeypatch.delenv(name)
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0"}
        settings |= {"HF_TOKEN_PATH": str(home / "token"), "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", settings["HF_TOKEN_PATH"])
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        assert not is_xet_available()
        connect = socket.create_connection

        def only_to_the_mock(address, *arguments, **keywords):
            assert address == server.server_address
            return connect(address, *arguments, **keywords)

        monkeypatch.setattr(socket, "create_connection", only_to_the_mock)
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Gives an export of a kind, which is made once and must not be changed."""
    root = tmp_path_factory.mktemp("exports")

    def made(kind):
        if not (root / kind).exists():
            source, *flags = EXPORTS[kind]
            s.succeed("export", source, root / kind, *flags)
        return root / kind

    return made


@pytest.fixture
def model(export, out):
    return shutil.copytree(export("whole"), out)


def pushed(hub):
    """The repository's files, but for those that the Hub and push add."""
    return {name: data for name, data in hub.files.items() if name not in (".gitattributes", "README.md")}


def test_a_push_is_one_commit_and_a_second_changes_nothing(hub, export):
    folder = export("shards")
    result = json.loads(s.succeed("push", folder, REPO, "--private", "--json").stdout)
    assert pushed(hub) == s.contents(folder)
    assert "store" in hub.requests
    assert (result["status"], result["commit"], result["url"]) == ("pushed", hub.head, f"{hub.url}/{REPO}")
    assert result["private"] is result["created"] is result["card_added"] is hub.private is True
    assert result["files"] == sorted(hub.files.keys() - {".gitattributes"})
    assert converters.push(folder, "tiny").status == "unchanged"
    assert hub.commits == 1


@pytest.fixture
def large(tmp_path, out):
    np.savez(tmp_path / "large.npz", a=s.normal(2600, 1000), b=s.normal(2600, 1000, seed=1))
    converters.convert(tmp_path / "large.npz", out, mapping="raw", max_shard_size="11MB")
    return out


def test_large_files_go_in_parts(hub, large):
    assert "2 of 2" in s.succeed("push", large, REPO).stderr
    assert len(hub.parts) == 6
    assert pushed(hub) == s.contents(large)


def test_ctrl_c_does_not_wait_for_an_upload(hub, large):
    is_uploading, may_answer = threading.Event(), threading.Event()
    hub.before["part"] = lambda: is_uploading.set() or (may_answer.wait(120) and None)
    with subprocess.Popen([*s.COMMAND, "push", large, REPO], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert is_uploading.wait(60)
            process.send_signal(signal.SIGINT)
            stderr = process.communicate(timeout=30)[1]
        finally:
            may_answer.set()
    assert (process.returncode, hub.commits) == (130, 0)
    assert "Stopped. Nothing was committed" in stderr


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_an_export_of_the_first_release(hub, folder):
    converters.push(folder, REPO)
    assert pushed(hub) == s.contents(folder)


@pytest.mark.parametrize(
    ("before", "by_default", "flags", "after", "warning"),
    [
        (None, False, [], False, "it will be public"),
        (None, True, [], True, "it will be public, unless"),
        (None, False, ["--private"], True, ""),
        (True, False, [], True, ""),
        (False, False, [], False, "is public: anyone"),
    ],
)
def test_visibility_is_kept_and_told(hub, model, before, by_default, flags, after, warning):
    hub.private, hub.private_by_default = before, by_default
    result = s.succeed("push", model, REPO, *flags)
    assert hub.private is after
    assert ("private)" if after else "public)") in result.stdout
    assert warning in result.stderr
    assert bool(result.stderr) == bool(warning)


def test_private_refuses_a_public_repository(hub, model):
    hub.private = False
    s.fail(2, ["push", model, REPO, "--private"], "is public")
    assert hub.requests == ["info"]


@pytest.mark.parametrize(("before", "moment", "flags"), [(None, "create", ["--private"]), (True, "store", [])])
def test_a_repository_that_turns_public_meanwhile_gets_nothing(hub, model, before, moment, flags):
    hub.private = before
    hub.before[moment] = lambda: setattr(hub, "private", False)
    s.fail(2, ["push", model, REPO, *flags], "is public")
    assert not hub.files


@pytest.mark.parametrize(
    ("kind", "library", "tags"),
    [
        ("whole", "transformers", []),
        ("fp8", "transformers", ["fp8", "compressed-tensors"]),
        ("dcp", "pytorch", ["tensor-parallel"]),
        ("vllm", "vllm", ["tensor-parallel"]),
        ("plain", "pytorch", []),
        ("adapter", "peft", ["lora"]),
    ],
)
def test_the_card_names_the_library(hub, export, kind, library, tags):
    converters.push(export(kind), REPO)
    text = hub.files["README.md"].decode()
    data = huggingface_hub.ModelCard(text).data
    assert (data.library_name, data.tags) == (library, [*tags, "ckpt-convert"])
    assert not [word for word in (str(s.ROOT), str(export(kind)), TOKEN) if word in text]


@pytest.mark.parametrize(("base", "shown"), [("org/base", "org/base"), ("/home/me/base", None), ("a\n---\n<b>", None)])
def test_only_a_hub_id_is_named_as_the_base(export, out, base, shown):
    shutil.copytree(export("adapter"), out)
    s.write(out / "adapter_config.json", {"base_model_name_or_path": base})
    text = card.of(locate(out), manifest.read(locate(out)), "me/__tiny__").decode()
    assert huggingface_hub.ModelCard(text).data.base_model == shown
    assert r"# \_\_tiny\_\_" in text


def test_documents_go_and_other_files_stay_at_home(hub, model):
    hub.holding({"README.md": b"theirs"})
    assert not converters.push(model, REPO).card_added
    assert hub.files["README.md"] == b"theirs"
    for name in ("README.md", "LICENSE", "NOTICE.txt"):
        s.write(model / name, "mine")
    wanted = s.contents(model)
    for name in (".env", "README.md~", "README.md.bak", "notes.txt", ".git/config", "logs/README.md"):
        s.write(model / name, "secret")
    assert "Not pushed, as no part of the export: .env" in s.succeed("push", model, REPO).stderr
    assert hub.files == wanted


def test_each_export_replaces_the_one_before_and_nothing_else(hub, export):
    theirs = dict.fromkeys(["LICENSE", "eval.json", "tiny-Q4_K_M.gguf", "old/model.safetensors", "mine.bin"], b"x")
    hub.holding(theirs)
    for kind in ("shards", "whole", "pytorch", "dcp", "vllm", "adapter", "shards", "plain"):
        result = converters.push(export(kind), REPO)
        assert pushed(hub) == theirs | s.contents(export(kind))
        assert "mine.bin, tiny-Q4_K_M.gguf" in result.notices[-1]


def test_gguf_gets_its_card_and_replaces_only_gguf_or_an_export(hub, model, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=ROWS, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "source")
    gguf, tokenizer = tmp_path / "gguf", saved(tmp_path / "tokenizer")
    converters.convert(tmp_path / "source", gguf, format="gguf", quantize="q8_0", tokenizer=tokenizer)

    hub.holding(dict.fromkeys(["model.safetensors", "model-00001-of-00002.gguf"], b"x"))
    assert converters.push(gguf, REPO).removed == ("model-00001-of-00002.gguf",)
    data = huggingface_hub.ModelCard(hub.files["README.md"].decode()).data
    assert (data.library_name, data.tags) == ("gguf", ["gguf", "q8_0", "ckpt-convert"])
    for folder in (model, gguf):
        converters.push(folder, REPO)
        assert pushed(hub) == s.contents(folder)


def test_without_a_manifest_only_what_a_loader_would_take_goes(hub, export):
    rivals = ["model.safetensors", "pytorch_model.bin.index.json", "model-rank-3-part-0.safetensors"]
    adapter = ["adapter_config.json", "adapter_model.bin"]
    files = dict.fromkeys([*rivals, *adapter, "model.gguf", "tokenizer.json"], b"x")
    hub.holding(files)
    assert converters.push(export("shards"), REPO).removed == tuple(sorted(rivals + adapter))
    hub.holding(files)
    assert converters.push(export("adapter"), REPO).removed == ("adapter_model.bin",)


@pytest.mark.parametrize(
    ("earlier", "removed"),
    [
        (b"{", ("model.gguf",)),
        (b'{"files": [1]}', ("model.gguf",)),
        (b'{"files": {"README.md": {}, ".gitattributes": {}, "../x": {}, "gone": {}, "a/b": {}}}', ("a/b",)),
    ],
)
def test_an_earlier_manifest_is_not_trusted(hub, model, earlier, removed):
    hub.holding(dict.fromkeys(["README.md", ".gitattributes", "a/b", "model.gguf"], b"x"))
    hub.files["conversion.json"] = earlier
    assert converters.push(model, REPO).removed == removed


def test_a_dry_run_only_reads_and_quiet_says_nothing(hub, model):
    assert "upload README.md" in s.succeed("push", model, REPO, "--dry-run").stdout
    hub.holding({"pytorch_model.bin": b"x"}, private=False)
    assert "remove pytorch_model.bin" in s.succeed("push", model, REPO, "--dry-run", "--quiet").stdout
    assert set(hub.requests) == {"info", "whoami", "tree"}
    assert s.succeed("push", model, REPO, "--quiet") == (0, "", "")
    assert hub.commits == 1


def test_a_damaged_export_creates_nothing(hub, model):
    data = (model / "model.safetensors").read_bytes()
    (model / "model.safetensors").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    s.fail(1, ["push", model, REPO], "checksum")
    assert hub.private is None


def test_a_file_that_changes_meanwhile_is_not_committed(hub, model):
    hub.before["store"] = lambda: s.write(model / "config.json", {}) and None
    s.fail(1, ["push", model, REPO], "config.json in .* changed")
    assert hub.commits == 0


def test_a_race_is_lost_and_the_next_push_sends_nothing_twice(hub, model):
    hub.before["store"] = lambda: setattr(hub, "commits", 1)
    s.fail(4, ["push", model, REPO], "Someone else changed")
    assert not pushed(hub)
    s.succeed("push", model, REPO)
    assert hub.requests.count("store") == 1


def test_a_gitignore_cannot_drop_a_file(hub, model):
    hub.ignored = {"model.safetensors"}
    s.fail(4, ["push", model, REPO], r"\.gitignore .* excludes model.safetensors")
    assert hub.commits == 0


def test_a_missing_or_unfit_login(hub, model, monkeypatch):
    hub.role = "read"
    s.fail(4, ["push", model, REPO], "may only read")
    monkeypatch.setenv("HF_TOKEN", "another secret")
    assert "secret" not in s.fail(4, ["push", model, REPO], "does not accept your token").stderr
    monkeypatch.delenv("HF_TOKEN")
    s.fail(4, ["push", model, REPO], "not logged in", "hf auth login")
    assert "create" not in hub.requests


@pytest.mark.parametrize(
    ("route", "answer", "status", "fix"),
    [
        ("create", 403, 4, "may write there"),
        ("preupload", 403, 4, "may write there"),
        ("store", 400, 4, "Nothing was committed"),
        ("validate", 400, 2, "Mend its YAML"),
        ("commit", 413, 4, "--max-shard-size"),
        ("commit", 429, 4, "rate limit"),
        ("commit", 504, 4, "whole or not at all"),
    ],
)
def test_a_refusal_names_the_fix_and_no_token(hub, model, route, answer, status, fix):
    hub.before[route] = lambda: (answer, f"No, {TOKEN}")
    with pytest.raises(converters.ConversionError, match=fix) as raised:
        converters.push(model, REPO)
    shown = "".join(traceback.format_exception(raised.value))
    assert raised.value.exit_status == status
    assert "No, ***" in shown
    assert TOKEN not in shown
    assert SIGNATURE not in shown


def test_a_retry_is_told_without_its_signature(hub, model):
    answers = [(503, "busy")]
    hub.before["store"] = lambda: answers.pop() if answers else None
    stderr = s.succeed("push", model, REPO).stderr
    assert f"503 thrown while requesting PUT {hub.url}/store/" in stderr
    assert SIGNATURE not in stderr


def test_a_password_in_the_endpoint_is_not_printed(hub, model, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url.replace("://", "://someone:hunter2@"))
    assert "hunter2" not in s.fail(4, ["push", model, REPO], "does not accept").stderr
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    stderr = s.fail(4, ["push", model, REPO], f"{hub.url}/api/models", "HF_HUB_OFFLINE").stderr
    assert "hunter2" not in stderr


def test_bad_arguments_send_nothing(hub, model, tmp_path):
    s.fail(3, ["push", tmp_path, REPO], "no conversion.json")
    s.fail(2, ["push", "s3://bucket/export", REPO], "aws s3 sync")
    for name in ("a/b/c", "", "me/a b", f"https://me:{TOKEN}@host/me/tiny", TOKEN):
        assert TOKEN not in s.fail(2, ["push", model, name], "REPO_ID").stderr
    (model / "README.md").write_bytes(b"\xff")
    s.fail(2, ["push", model, REPO], "UTF-8")
    assert not hub.requests


@pytest.mark.parametrize("limit", ["FILE_BYTES", "FILES_PER_COMMIT", "ENTRIES_PER_FOLDER"])
def test_the_hubs_limits_are_checked_first(hub, model, monkeypatch, limit):
    monkeypatch.setattr(hub_limits, limit, 2)
    s.fail(4, ["push", model, REPO], "The Hub takes", "--max-shard-size")
    assert not hub.requests
