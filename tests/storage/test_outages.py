"""Services that fail for a while, stall or lose answers, and runs that are stopped meanwhile."""

import itertools
import multiprocessing
import signal
import subprocess
import threading
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import support as s
from buckets import LLAMA, download, is_write, upload

import converters
from converters.errors import OutputError
from converters.output import lease
from converters.output.work_folder import WorkFolder
from converters.storage import bucket, locate, retry
from converters.storage import service as service_module


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(retry, "LONGEST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(retry, "QUIET_SECONDS", 0)
    # A client remembers outages, and its timeouts.
    bucket._connect.cache_clear()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A checkpoint whose export has three parts."""
    return s.save(tmp_path_factory.mktemp("large") / "ckpt", {"w": s.normal(1500, 2000)})


def fail_from(service, is_first):
    """Makes every request fail from the first that matches. Gives an event that is set then."""
    began = threading.Event()

    def fault(method, path):
        if not began.is_set() and is_first(method, path):
            began.set()
        return 503 if began.is_set() else None

    service.fault = fault
    return began


def at_third_receipt():
    """Two files are uploaded at a time, so one is finished by then."""
    receipts = itertools.count(1)
    return lambda method, path: is_write(method, path) and ".done" in path and next(receipts) == 3


def test_every_kind_of_request_outlasts_failures(service, url, large):
    source = upload(large, f"{url}/ckpt")
    arguments = ["orbax2hf", source, f"{url}/out", "--mapping=raw", "--overwrite"]
    s.succeed(*arguments)
    seen = Counter()

    def fault(method, path):
        seen[method, path] += 1
        return 503 if seen[method, path] <= 7 else None

    service.fault = fault
    assert "Waiting for" in s.succeed(*arguments).stderr
    assert {"GET", "POST", "DELETE"} <= {method for method, _ in seen}
    service.reset()
    converters.verify(f"{url}/out", source=large)
    assert sorted(download(f"{url}/out")) == ["conversion.json", "model.safetensors"]


def test_a_write_whose_answer_is_lost_may_be_sent_again(service, url, large):
    answered = set()

    def lose_first_answers(request, body):
        answer = request.ask_emulator(body)
        if request.command in ("GET", "HEAD") or (request.command, request.path) in answered:
            return answer
        answered.add((request.command, request.path))
        return 503, [], b""

    service.answer = lose_first_answers
    s.succeed("orbax2hf", large, url, "--mapping=raw")
    assert any("lease" in path for _, path in answered)
    service.reset()
    converters.verify(url, source=large)
    assert sorted(download(url)) == ["conversion.json", "model.safetensors"]
    assert not locate(url).client._service.unfinished_uploads(locate(url).prefix)


def test_a_stalled_read_is_sent_again(service, url, monkeypatch):
    monkeypatch.setattr(service_module, "SILENCE_SECONDS", 1)
    file = locate(url) / "file"
    file.client.put(file.key, b"data")
    reads, over = itertools.count(), threading.Event()

    def stall_once(request, body):
        if "Range" in request.headers and next(reads) == 0:
            over.wait()
        return request.ask_emulator(body)

    service.answer = stall_once
    assert file.read() == b"data"
    assert next(reads) >= 2
    over.set()


def test_an_endless_outage_keeps_the_uploaded_shards(service, url, out, monkeypatch):
    monkeypatch.setattr(retry, "OUTAGE_SECONDS", 0.5)
    # The lease could not be released, and this process lives on.
    monkeypatch.setattr(lease, "is_running", lambda pid: False)
    fail_from(service, at_third_receipt())
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, *LLAMA], "gave up after", "503", f"Kept .* in {url}")
    service.reset()
    assert "Resuming" in s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA).stderr
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA)
    assert download(url) == s.contents(out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_wait_for_an_upload(number, service, url, out):
    began = fail_from(service, at_third_receipt())
    with subprocess.Popen([*s.COMMAND, "orbax2hf", s.LLAMA_RUN, url, *LLAMA], stderr=subprocess.PIPE, text=True) as run:
        assert began.wait(120)
        run.send_signal(number)
        assert f"in {url}" in run.communicate(timeout=60)[1]
    assert run.returncode == 128 + number
    service.reset()
    assert "Resuming" in s.succeed("orbax2hf", s.LLAMA_RUN, url, *LLAMA).stderr
    s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA)
    assert download(url) == s.contents(out)


@pytest.mark.parametrize("command", ["orbax2hf", "verify"])
def test_a_signal_ends_the_wait_for_a_read(command, service, url, large, out):
    if command == "verify":
        s.succeed("orbax2hf", large, url, "--mapping=raw")
    else:
        upload(large, url)
    began = threading.Event()

    def fail_late_ranges(request, body):
        if int(request.headers.get("Range", "-0").rpartition("-")[2]) < 5e6:
            return request.ask_emulator(body)
        began.set()
        return 503, [], b""

    service.answer = fail_late_ranges
    arguments = [url] if command == "verify" else [url, out, "--mapping=raw"]
    with subprocess.Popen([*s.COMMAND, command, *arguments, "--quiet"]) as run:
        assert began.wait(120)
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGTERM


def test_a_failed_read_keeps_the_uploaded_shards(service, url, tmp_path):
    folder = s.save(tmp_path / "ckpt", {name: s.normal(50) for name in "abz"}, use_ocdbt=False)
    arguments = ["orbax2hf", upload(folder, f"{url}/ckpt"), f"{url}/out", "--max-shard-size=100", "--workers=1"]
    service.fault = lambda method, path: 403 if "/z/0" in path else None
    s.fail(3, arguments, "denied", "Kept 2 finished files")
    service.reset()
    assert "Resuming: 2 of 3" in s.succeed(*arguments).stderr
    assert not any(name.startswith(".") for name in download(f"{url}/out"))


def test_a_failure_that_no_rerun_gets_past_leaves_nothing(service, url, tmp_path):
    source = s.save(tmp_path / "ckpt", {"a": s.normal(50), "b": s.normal(50), "z": np.full(50, 1e6, np.float32)})
    arguments = ["orbax2hf", source, url, "--max-shard-size=100", "--workers=1", "--dtype=fp16"]
    assert "Kept" not in s.fail(2, arguments, "overflows").stderr
    assert not download(url)


def test_a_failed_upload_leaves_no_parts(service, url, large):
    is_last_part = lambda path: "partNumber=3" in path or ("/parts/" in path and path.endswith("/3"))  # noqa: E731
    service.fault = lambda method, path: 400 if is_write(method, path) and is_last_part(path) else None
    s.fail(4, ["orbax2hf", large, url, "--mapping=raw"], "400")
    service.reset()
    s.succeed("orbax2hf", large, url, "--mapping=raw")
    assert sorted(download(url)) == ["conversion.json", "model.safetensors"]
    assert not locate(url).client._service.unfinished_uploads(locate(url).prefix)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_lease_that_expired_holds_unless_another_run_took_it(is_taken, url, monkeypatch):
    first, second = (lease.Lease(WorkFolder(locate(url)).lease, locate(url)) for _ in range(2))
    first.acquire(wait=False)
    monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 0)
    if is_taken:
        second.acquire(wait=False)
    with pytest.raises(OutputError, match="taken over") if is_taken else nullcontext():
        first.confirm()
    first.release()
    assert bool(download(url)) == is_taken
    second.release()


def test_a_write_that_waited_does_not_land_once_another_run_took_over(service, url, monkeypatch):
    other = lease.Lease(WorkFolder(locate(url)).lease, locate(url))

    def fault(method, path):
        is_upload = is_write(method, path) and path.endswith("model.safetensors")
        if not is_upload or service.injected:
            return None
        monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 0)
        other.acquire(wait=False)
        return 503

    service.fault = fault
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, url, "--config", s.LLAMA_CONFIG], "taken over")
    assert service.injected == [503]
    assert "model.safetensors" not in download(url)
    other.release()


def test_a_lease_is_renewed_after_an_outage(service, url, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.01)
    held = lease.Lease(WorkFolder(locate(url)).lease, locate(url))
    held.acquire(wait=False)
    requests, renewed = itertools.count(), threading.Event()

    def fault(method, path):
        if next(requests) < 30:
            return 503
        if is_write(method, path):
            renewed.set()
        return None

    service.fault = fault
    assert renewed.wait(60)
    held.confirm()
    held.release()


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_forked_child_reads_for_itself(url):
    file = locate(url) / "file"
    file.client.put(file.key, b"data")
    assert file.read() == b"data"
    parents_client = file.client

    def read():
        assert file.client is not parents_client
        assert file.read() == b"data"

    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
