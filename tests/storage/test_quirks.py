"""What single services, credentials and disks do that the emulators do not."""

import errno
import json
import os
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest
import support as s
from buckets import LLAMA, download, is_write, upload

import converters
from converters.errors import SourceError
from converters.output.work_folder import WorkFolder
from converters.storage import locate, parts, ranges
from converters.storage.s3 import S3

only_s3 = pytest.mark.parametrize("service", ["s3"], indirect=True)


def leave_a_dead_runs_lease(url):
    file = WorkFolder(locate(url)).lease
    file.client.put(file.key, json.dumps({"token": "other", "machine": "other", "pid": 1, "time": 0}).encode())


def test_credentials_for_the_two_folders_are_enough(service, url):
    source, target = upload(s.LLAMA_RUN / "1000", f"{url}/run/1000"), f"{url}/hf"
    allowed = [locate(source).prefix, locate(target).prefix]

    def as_s3_does(request, body):
        if not any(prefix in unquote(request.path) + body.decode("latin-1") for prefix in allowed):
            service.injected.append(403)
            return 403, [], b""
        answer = request.ask_emulator(body)
        # Only those who may list the whole bucket learn that a key is absent.
        return (403, [], b"") if request.command == "HEAD" and answer[0] == 404 else answer

    service.answer = as_s3_does
    for _ in range(2):
        s.succeed("orbax2hf", source, target, *LLAMA, "--overwrite")
    s.succeed("verify", target, "--source", source)
    assert service.injected


def test_a_denied_file_in_the_users_folder_is_not_taken_for_absent(service, url):
    service.fault = lambda method, path: 403 if "secret" in path else None
    with pytest.raises(SourceError, match="denied"):
        (locate(url) / "secret/file").file()


def test_the_services_explanation_is_shown(service, url):
    words = "Bucket is a requester pays bucket but no user project provided"
    bodies = {
        "s3": f"<Error><Code>InvalidRequest</Code><Message>{words}</Message></Error>",
        "gs": json.dumps({"error": {"message": words}}),
    }
    service.answer = lambda request, body: (
        400,
        [],
        b"" if request.command == "HEAD" else bodies[service.scheme].encode(),
    )
    s.fail(3, ["inspect", url], words)
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA], words)


@only_s3
def test_a_service_that_matches_only_unquoted_etags(service, url):
    leave_a_dead_runs_lease(url)

    def as_ceph_does(request, body):
        if '"' in request.headers.get("If-Match", ""):
            service.injected.append(412)
            return 412, [], b""
        return request.ask_emulator(body)

    service.answer = as_ceph_does
    s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA)
    assert service.injected


def test_a_condition_that_never_holds_is_not_waited_for(service, url):
    leave_a_dead_runs_lease(f"{url}/1000")
    service.fault = lambda method, path: 412 if is_write(method, path) else None
    s.fail(1, ["batch", s.LLAMA_RUN, f"{url}/{{step}}", *LLAMA], "refuses conditional writes")


@only_s3
def test_only_folders_are_listed_as_s3_express_demands(service, url):
    file = locate(url) / "model.safetensors"
    WorkFolder(locate(url)).claim(file.name)
    file.client._service.begin_upload(file.key, "")
    s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA)
    prefixes = [parse_qs(urlsplit(request.path).query).get("prefix") for request in service.log]
    assert {prefix[0][-1] for prefix in prefixes if prefix} == {"/"}
    assert not file.client._service.unfinished_uploads(locate(url).prefix)


@only_s3
@pytest.mark.parametrize("copies_parts", [False, True])
def test_replacing_files_too_large_for_one_copy(copies_parts, service, url, tmp_path, monkeypatch):
    monkeypatch.setattr(S3, "largest_copy", parts.SMALLEST)
    old, new = (s.save(tmp_path / str(seed), {"w": s.normal(1500, 2000, seed=seed)}) for seed in range(2))
    s.succeed("orbax2hf", old, url, "--mapping=raw")

    def refuse_to_copy_parts(request, body):
        is_refused = "x-amz-copy-source" in request.headers and "partNumber" in request.path
        return (501, [], b"") if is_refused else request.ask_emulator(body)

    arguments = ["orbax2hf", new, url, "--mapping=raw", "--overwrite"]
    if copies_parts:
        s.succeed(*arguments)
    else:
        service.answer = refuse_to_copy_parts
        s.fail(4, arguments, "501", "--max-shard-size")
    converters.verify(url, source=new if copies_parts else old)
    assert sorted(download(url)) == ["conversion.json", "model.safetensors"]


def test_hf2orbax_keeps_the_old_checkpoint_until_the_new_one_is_uploaded(service, url, out):
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA)
    arguments = ["hf2orbax", out, url, "--mapping=nnx-llama", "--overwrite"]
    s.succeed(*arguments)
    old = download(url)
    service.fault = lambda method, path: 403 if is_write(method, path) and "_METADATA" in path else None
    s.fail(4, arguments, "denied")
    assert download(url) == old
    service.reset()
    s.succeed(*arguments)
    s.assert_same({name: array.read() for name, array in converters.open_checkpoint(url).items()}, s.llama_arrays())
    assert not any(name.startswith(".ckpt-convert") for name in download(url))


def test_a_small_zarr_3_chunk_takes_one_request(service, url, tmp_path, out):
    upload(s.save(tmp_path / "ckpt", {"w": s.normal(50)}, use_zarr3=True, use_ocdbt=False), url)
    service.reset()
    s.succeed("orbax2hf", url, out, "--mapping=raw")
    assert sum("w/c/0" in request.path for request in service.log) == 1


@pytest.mark.parametrize("size", [parts.SMALLEST + 1, 5 * 10**9, 10**12])
@pytest.mark.parametrize("most_parts", [32, 10_000])
def test_parts_cover_a_file_within_the_services_limits(size, most_parts):
    cut = parts.cut(size, connections=32, most_parts=most_parts)
    assert len(cut) <= most_parts
    assert [part.offset for part in cut] + [size] == [0] + [part.offset + part.size for part in cut]
    assert min(part.size for part in cut[:-1]) >= parts.SMALLEST


def test_streams_share_their_read_ahead():
    shares = ranges._Shares()
    with shares.member() as first:
        alone = shares.allowance(first, fetching=0, wanted=100)
        assert alone > 16
        with shares.member() as second:
            assert shares.allowance(second, fetching=0, wanted=100) == 2
            assert shares.allowance(first, fetching=5, wanted=100) == shares.allowance(second, fetching=1, wanted=100)
        assert shares.allowance(first, fetching=5, wanted=100) == alone


@pytest.mark.parametrize("call", ["scandir", "stat"])
def test_a_disk_error_is_not_taken_for_absence(call, tmp_path, out, monkeypatch):
    source = s.save(tmp_path / "ckpt", {"w": np.ones(4)})
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    real, broken = getattr(os, call), str(out if call == "scandir" else out / "notes.txt")

    def failing(path, **keywords):
        if str(path) == broken:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(path, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing)
        with pytest.raises(converters.ConversionError, match="Input/output error"):
            converters.convert(source, out, mapping="raw")
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("key", ['{"private_key": "TOP-SECRET"}', "TOP-SECRET-in-base64"])
def test_a_key_in_place_of_its_files_name_is_not_shown(key, monkeypatch):
    monkeypatch.setenv("API_ENDPOINT_OVERRIDE", "http://127.0.0.1:1")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", key)
    result = s.fail(3, ["inspect", "gs://models/run"], "GOOGLE_APPLICATION_CREDENTIALS")
    assert "TOP-SECRET" not in result.stderr
