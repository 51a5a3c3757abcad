import errno
import itertools
import signal
import socket
import subprocess

import emulators
import numpy as np
import pytest
import support as s
from buckets import LLAMA, download, is_write, upload

import converters
from converters.output import EXPORT, weight_file
from converters.output.bucket import Bucket
from converters.storage import locate
from converters.storage import service as service_module


@pytest.mark.parametrize(
    "name",
    [
        "orbax_0.12.13_manager",
        "orbax_0.12.13_zarr3_no_ocdbt",
        "t5x_imitation",
        "tf_2.22.0_partitioned",
        "tf_1.15.5_escaped_name",
    ],
)
def test_a_bucket_gives_what_the_disk_gives(name, url, out):
    converters.convert(s.FORMATS / name, out / "disk", mapping="raw")
    converters.convert(upload(s.FORMATS / name, f"{url}/run"), out / "bucket", mapping="raw")
    assert (out / "bucket/model.safetensors").read_bytes() == (out / "disk/model.safetensors").read_bytes()


def test_large_arrays_travel_in_parts_and_only_if_needed(service, url, tmp_path):
    kernel = s.normal(2000, 2500)
    source = upload(s.save(tmp_path / "ckpt", {"params.kernel": kernel, "opt_state.mu": kernel + 1}), f"{url}/ckpt")
    service.reset()
    converters.convert(source, f"{url}/out")
    assert sum(request.received for request in service.log) < kernel.nbytes
    assert sum(request.received > 1_000_000 for request in service.log) > 5
    assert (
        sum(
            is_write(request.method, request.path) and ("partNumber" in request.path or "/parts/" in request.path)
            for request in service.log
        )
        >= 3
    )
    (tmp_path / "model.safetensors").write_bytes(download(f"{url}/out")["model.safetensors"])
    s.assert_same(s.load(tmp_path), {"weight": kernel.T})


def test_every_command(url, out):
    run, config = upload(s.LLAMA_RUN, f"{url}/run"), f"{url}/config.json"
    locate(config).client.put(locate(config).key, s.LLAMA_CONFIG.read_bytes())
    assert "lm_head.kernel" in s.succeed("inspect", run).stdout + s.succeed("mapping", "draft", run).stdout
    for status in ("converted", "skipped"):
        assert status in s.succeed("batch", run, f"{url}/hf/{{step}}", "--config", config).stdout
    s.succeed("verify", f"{url}/hf/1000", "--source", run, "--logits", s.LLAMA / "logits.npz")
    s.succeed("hf2orbax", f"{url}/hf/1000", f"{url}/back", "--mapping=nnx-llama")
    s.assert_same(
        {name: array.read() for name, array in converters.open_checkpoint(f"{url}/back").items()}, s.llama_arrays()
    )


def test_the_folder_is_loadable_last_and_scratch_stays_small(service, url, out, monkeypatch):
    on_disk, order, upload_one = [], [], Bucket._upload

    def watched(bucket, name, record):
        order.append({name for name in locate(url).entries() if name.endswith(".json")})
        on_disk.append(len(list(bucket.folder.iterdir())))
        upload_one(bucket, name, record)

    monkeypatch.setattr(Bucket, "_upload", watched)
    s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA, "--max-shard-size=8kB", "--workers=1")
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA, "--max-shard-size=8kB")
    assert download(url) == s.contents(out)
    assert len(order) > 15
    assert not any(order)
    assert max(on_disk) <= 4


def test_overwrite_keeps_the_old_export_until_the_new_one_is_whole(service, url, tmp_path):
    source = s.save(tmp_path / "ckpt", {"a": s.normal(50), "b": s.normal(50), "z": np.full(3, 1e6, np.float32)})
    arguments = ["orbax2hf", source, url, "--workers=1"]
    s.succeed(*arguments, "--max-shard-size=100")
    old = download(url)
    s.fail(4, arguments, "--overwrite")
    s.fail(2, [*arguments, "--overwrite", "--max-shard-size=100", "--dtype=fp16"], "overflows")
    assert download(url) == old
    s.succeed(*arguments, "--overwrite")
    assert sorted(download(url)) == ["conversion.json", "model.safetensors"]
    converters.verify(url, source=source)


@pytest.mark.parametrize("refused", ["delete", "copy"])
def test_a_service_that_cannot_replace_leaves_the_old_export(refused, service, url, monkeypatch):
    s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA)
    with monkeypatch.context() as patch:
        patch.setattr(type(locate(url).client), refused, deny)
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA, "--dtype=bf16", "--overwrite"], f"Cannot write {url}: denied")
    converters.verify(url, source=s.LLAMA_RUN)


def test_files_in_subfolders_are_replaced_but_never_a_users_own(url, tmp_path, out):
    arguments = ["orbax2hf", s.LLAMA_RUN, url, "--overwrite", "--sha256", "--config"]
    s.succeed(*arguments, s.model_folder_with_templates(tmp_path / "first"))
    assert download(url)[s.TEMPLATE] == b"with tools"
    s.succeed("verify", url, "--source", s.LLAMA_RUN, "--logits", s.LLAMA / "logits.npz")

    second = s.model_folder_with_templates(tmp_path / "second", "additional_chat_templates/rag.jinja")
    mine = locate(url) / "additional_chat_templates/mine.jinja"
    mine.client.put(mine.key, b"mine")
    s.fail(4, [*arguments, second], "additional_chat_templates/mine.jinja")
    assert mine.read() == b"mine"
    mine.client.delete(mine.key)
    s.succeed(*arguments, second)
    s.succeed("orbax2hf", s.LLAMA_RUN, out, "--sha256", "--config", second)
    assert download(url) == s.contents(out)


@pytest.mark.parametrize("replaces", [False, True])
def test_a_failure_after_a_subfolder_was_written_leaves_nothing_in_a_reruns_way(replaces, service, url, tmp_path, out):
    arguments = ["--overwrite", "--config", s.model_folder_with_templates(tmp_path / "base")]
    if replaces:
        s.succeed("orbax2hf", s.LLAMA_RUN, url, *arguments, "--dtype=fp32")
    client_class = type(locate(url).client)
    put, written_before = client_class.put, set()

    def put_all_but_the_manifest(client, key, *rest, **keywords):
        if key.endswith("conversion.json"):
            written_before.update(download(url))
            deny()
        return put(client, key, *rest, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client_class, "put", put_all_but_the_manifest)
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *arguments], "denied")
    assert s.TEMPLATE in written_before
    assert "Resuming" in s.succeed("orbax2hf", s.LLAMA_RUN, url, *arguments).stderr
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *arguments)
    assert download(url) == s.contents(out)


def deny(*arguments, **keywords):
    raise PermissionError("denied")


def test_claims_that_were_never_cleared_do_not_hide_an_export(service, url):
    service.fault = lambda method, path: 403 if method == "DELETE" and path.count(".claim") else None
    s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA)
    assert 403 in service.injected
    service.reset()
    assert ".ckpt-convert/config.json.claim" in download(url)
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA, "--dtype=bf16"], "already holds an export")
    converters.verify(url, source=s.LLAMA_RUN)


def test_a_replacement_that_breaks_off_is_finished_by_a_rerun(service, url, out):
    s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA)
    arguments = [*LLAMA, "--dtype=bf16", "--overwrite"]
    with pytest.MonkeyPatch.context() as patch:
        kind = type(locate(url).client)
        copy = kind.copy
        patch.setattr(
            kind, "copy", lambda *given, **named: (deny if ".safetensors" in given[2] else copy)(*given, **named)
        )
        for advice in ("may no longer be whole", "Kept 3 finished files"):
            s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *arguments], advice)
    assert "Resuming" in s.succeed("orbax2hf", s.LLAMA_RUN, url, *arguments).stderr
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *arguments)
    assert download(url) == s.contents(out)


def test_a_lease_that_cannot_be_written_is_not_waited_for(service, url):
    service.fault = lambda method, path: 404 if is_write(method, path) else None
    s.fail(1, ["batch", s.LLAMA_RUN, f"{url}/{{step}}", *LLAMA], "Cannot write")
    assert 404 in service.injected


def test_a_killed_upload_resumes(service, url, out):
    def kill(method, path):
        if is_write(method, path) and next(writes) == 10:
            process.kill()
            return 500
        return None

    writes, service.fault = itertools.count(), kill
    process = subprocess.Popen([*s.COMMAND, "orbax2hf", s.LLAMA_RUN, url, *LLAMA, "--quiet"])
    assert process.wait(120) == -signal.SIGKILL
    assert "config.json" not in download(url)
    assert "Resuming" in s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA).stderr
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA)
    assert download(url) == s.contents(out)


def test_two_runs_never_share_a_folder(url):
    with Bucket(locate(url), None, EXPORT).held(wait=False):
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA], "Another run")
    assert not download(url)


def test_a_passing_503_is_retried(service, url):
    run, requests = upload(s.LLAMA_RUN, f"{url}/run"), itertools.count()
    service.fault = lambda method, path: 503 if next(requests) % 25 == 3 else None
    s.succeed("orbax2hf", run, f"{url}/out", *LLAMA)
    assert service.injected.count(503) > 1
    service.reset()
    converters.verify(f"{url}/out", source=s.LLAMA_RUN)


def test_denied_and_absent_buckets_are_told_apart(service, url, out):
    absent = f"{service.scheme}://absent/run"
    s.fail(3, ["inspect", absent], "bucket absent does not exist")
    s.fail(3, ["inspect", f"{url}/nothing"], "nothing does not exist")
    service.fault = lambda method, path: 403
    s.fail(3, ["orbax2hf", url, out], "denied")
    service.fault = lambda method, path: 403 if is_write(method, path) else None
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA], "denied")


@pytest.mark.parametrize("is_silent", [False, True])
def test_an_unreachable_service(is_silent, service, url, monkeypatch):
    monkeypatch.setattr(service_module, "GREETING_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        port = never_answers.getsockname()[1] if is_silent else emulators.free_port()
        for name, value in emulators.settings(service.scheme, port).items():
            monkeypatch.setenv(name, value)
        s.fail(3, ["inspect", url], "unreachable")
        s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA], "unreachable")
        s.fail(4, ["batch", s.LLAMA_RUN, f"{url}/{{step}}", *LLAMA], "unreachable")


def test_anonymous_access_sends_no_credentials(service, url, monkeypatch):
    monkeypatch.setenv("CKPT_CONVERT_ANONYMOUS", "1")
    service.fault = lambda method, path: 403
    s.fail(3, ["inspect", url], "no credentials were used")
    assert service.log
    assert not any(request.is_signed for request in service.log)


def test_overwrite_after_a_run_that_published_but_never_tidied_up(service, url, out):
    arguments = ["orbax2hf", s.LLAMA_RUN, url, *LLAMA, "--overwrite"]
    service.fault = lambda method, path: 403 if method == "DELETE" and path.count(".done") else None
    s.succeed(*arguments)
    assert 403 in service.injected
    service.reset()
    assert "Resuming" in s.succeed(*arguments).stderr
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA)
    assert download(url) == s.contents(out)


def test_a_full_local_disk_is_not_blamed_on_the_bucket(url, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(weight_file, "write_at", full)
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA, "--scratch", tmp_path / "fast"], "Cannot write .*/fast: No space")


def test_a_hugging_face_folder_in_a_bucket(url, out):
    converters.convert(s.LLAMA_RUN, out / "model", config=s.LLAMA_CONFIG, max_shard_size="20kB")
    source = upload(out / "model", f"{url}/model")
    s.succeed("export", source, f"{url}/cast", "--dtype=bf16")
    s.succeed("verify", f"{url}/cast", "--source", source)
    s.succeed("export", out / "model", out / "cast", "--dtype=bf16")
    for name in ("model.safetensors", "config.json"):
        assert download(f"{url}/cast")[name] == (out / "cast" / name).read_bytes()


def test_steps_are_averaged_from_bucket_to_bucket(url, tmp_path, out):
    for step in (1, 2, 3):
        s.save(tmp_path / f"run/{step}", {"fc.kernel": s.normal(40, 30, seed=step)})
    run = upload(tmp_path / "run", f"{url}/run")
    converters.convert(tmp_path / "run", out, average="last:2")
    converters.convert(run, f"{url}/out", average="last:2")
    assert download(f"{url}/out")["model.safetensors"] == (out / "model.safetensors").read_bytes()
    converters.verify(f"{url}/out", source=run)


def test_a_train_config_in_a_bucket_finds_its_base_there_and_never_on_disk(url, tmp_path):
    case = s.DATA / "maxtext-layers/deepseek2-unscanned"
    on_disk = s.write(tmp_path / "all/run/shared/team.yml", (case / "run.yml").read_text())
    s.write(tmp_path / "all/run/config.yml", "base_config: shared/team.yml")
    s.write(tmp_path / "all/run/local.yml", f"base_config: {on_disk}")
    upload(tmp_path / "all", url)
    assert converters.plan(case / "checkpoint", train_config=f"{url}/run/config.yml").config["hidden_size"] == 28
    with pytest.raises(converters.ConversionError, match="outside its folder"):
        converters.plan(case / "checkpoint", train_config=f"{url}/run/local.yml")


def test_hf2orbax_takes_the_lease_and_leaves_nothing_if_an_upload_fails(service, url, out):
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA)
    arguments = ["hf2orbax", out, url, "--mapping=maxtext-llama"]
    with Bucket(locate(url), None, EXPORT).held(wait=False):
        s.fail(4, arguments, "Another run")
    service.fault = lambda method, path: 403 if is_write(method, path) and "logits_dense" in path else None
    s.fail(4, arguments, "denied")
    assert not download(url)


def test_split_gguf_goes_to_a_bucket(url, tmp_path):
    from gguf_files import model_folder

    source = model_folder(tmp_path / "source")
    report = converters.convert(source, url, format="gguf", quantize="q8_0", max_shard_size="20kB")
    assert "model-00001-of-00002.gguf" in report.files
    assert len(converters.verify(url, source=source).proved) == 2
