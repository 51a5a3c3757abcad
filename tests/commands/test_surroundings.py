"""Logs that cannot be written, forks, and threads that cannot start."""

import io
import subprocess
import sys
import threading

import pytest
import support as s

import converters
from converters.support import reporting

LLAMA = ["--config", s.LLAMA_CONFIG]


def redirected(redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *s.COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("redirection", [">&- 2>&-", ">/dev/full 2>/dev/full"])
@pytest.mark.parametrize("command", ["orbax2hf", "batch"])
def test_an_unusable_log_loses_no_export(command, redirection, out):
    target = out / ("{step}" if command == "batch" else "1000")
    assert redirected(redirection, command, s.LLAMA_RUN, target, *LLAMA).returncode == 0
    converters.verify(out / "1000")


def test_a_command_that_only_prints_fails_if_it_cannot():
    result = redirected(">/dev/full", "inspect", s.LLAMA_RUN)
    assert result.returncode == 4
    assert result.stderr == "error: Cannot print the result: No space left on device. Send it somewhere else.\n"


def test_the_library_outlives_a_closed_stderr(out, monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr(sys, "stderr", closed)
    assert converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG, quiet=False).notices


def test_a_log_gets_plain_lines(out, monkeypatch):
    monkeypatch.setattr(reporting, "_LOG_SECONDS", 0)
    log = s.succeed("orbax2hf", s.LLAMA_RUN, out, *LLAMA).stderr
    assert "\r" not in log
    assert log.endswith("(100%), about 0:00:00 left\n")


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    with reporting.Reporter(is_quiet=False).progress(10) as advance:
        advance(10)
    assert "\r100%" in terminal.getvalue()


def test_a_thread_that_cannot_start_is_no_traceback(out, monkeypatch):
    refused = []

    def refuse(thread):
        refused.append(thread)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    result = s.run("orbax2hf", s.LLAMA_RUN, out, *LLAMA, "--workers=2")
    assert refused
    assert result.status == 0 or (result.status == 2 and "thread" in result.stderr)


FORKED = """
import multiprocessing, sys, converters, tensorstore
from converters.support.forks import require_usable_tensorstore
def use_tensorstore():
    tensorstore.KvStore.open({"driver": "ocdbt", "base": "memory://"}).result()["key"] = b""
def child():
    converters.convert(sys.argv[1], sys.argv[2], mapping="raw")
    try:
        require_usable_tensorstore()
        use_tensorstore()
        print("works")
    except converters.UsageError as error:
        print(error)
if sys.argv[3] == "used":
    use_tensorstore()
process = multiprocessing.get_context("fork").Process(target=child)
process.start()
process.join()
sys.exit(process.exitcode)
"""


@pytest.mark.parametrize(("parent", "message"), [("used", '"spawn"'), ("imported", "works")])
def test_a_forked_child_converts_and_is_kept_from_a_broken_tensorstore(parent, message, out):
    result = subprocess.run([sys.executable, "-c", FORKED, s.LLAMA_RUN, out, parent], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert message in result.stdout
    converters.verify(out)
