"""One export on Ray: on a cluster of several nodes, all of them processes on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from typing import NamedTuple

import emulators
import numpy as np
import pytest
import support as s

from converters.output.work_folder import files_under
from converters.storage import locate

# Runs the command with tasks that log what they do, and that wait while the file `pause` names one of their files.
DRIVER = """
import dataclasses, json, os, pathlib, sys, time
from converters.cli import main
from converters.commands.cluster import node
control = pathlib.Path(sys.argv[1])

def log(**fields):
    with (control / "log").open("a") as file:
        file.write(json.dumps(fields) + "\\n")

def run(job, assignment):
    import ray
    from unittest import mock
    from converters.commands.cluster import node
    from converters.sources.base import ChunkReader
    names = list(assignment.places)
    log(files=names, node=ray.get_runtime_context().get_node_id())
    while (control / "pause").read_text() in names:
        time.sleep(0.05)
    if (control / "unshared").exists():
        job = dataclasses.replace(job, workshop=control / "not-mounted")
    begin = ChunkReader.__init__
    def counting(reader, array, chunk):
        if array.name not in assignment.relayed:
            log(chunk=f"{array.name} {chunk.box.start}")
        begin(reader, array, chunk)
    with mock.patch.object(ChunkReader, "__init__", counting):
        return node.run(job, assignment)

node.run = run
sys.exit(main(sys.argv[2:]))
"""
MIXTRAL = s.GOLDENS / "maxtext-mixtral-scanned"
OPTIONS = ["--mapping=maxtext-mixtral", "--config", MIXTRAL / "config.json", "--max-shard-size=60kB", "--sha256"]
EXPORT = ["orbax2hf", MIXTRAL / "checkpoint", *OPTIONS]
SPLIT = ["orbax2hf", s.LLAMA_RUN, "--config", s.LLAMA_CONFIG, "--tp=2", "--tp-layout=vllm", "--dtype=bf16"]
ON_RAY = ["--engine=ray", "--max-memory=500MB"]


# Keeps a head without CPUs and two nodes, and replaces each node whose id it is sent. It is a process of its own,
# because Ray forks with a preexec_fn, which can deadlock beside JAX's threads.
CLUSTER = """
import os, sys
from ray._private import ray_constants
from ray.cluster_utils import Cluster
assert not ray_constants.ENABLE_RAY_CLUSTER and os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
cluster = Cluster()
def add_node(cpus, **more):
    cluster.add_node(num_cpus=cpus, node_ip_address="127.0.0.1", memory=10**9, object_store_memory=10**8, **more)
try:
    add_node(0, include_dashboard=False)
    add_node(1)
    add_node(1)
    print(cluster.address, flush=True)
    for line in sys.stdin:
        (node,) = [node for node in cluster.worker_nodes if node.node_id == line.strip()]
        cluster.remove_node(node, allow_graceful=False)
        add_node(1)
        print("replaced", flush=True)
finally:
    cluster.shutdown()
"""


class Site(NamedTuple):
    address: str
    keeper: subprocess.Popen

    def kill_node(self, node_id):
        print(node_id, file=self.keeper.stdin, flush=True)
        assert self.keeper.stdout.readline() == "replaced\n"


@pytest.fixture(scope="module")
def site():
    """The cluster, with the address of an S3 emulator in the environment of every node."""
    with emulators.emulator("s3") as service, pytest.MonkeyPatch.context() as patch:
        for name, value in emulators.settings("s3", service.server_port).items():
            patch.setenv(name, value)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", CLUSTER], text=True, **pipes) as keeper:
            address = keeper.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield Site(address, keeper)


class Control:
    def __init__(self, folder, address):
        self.folder = folder
        self.environment = os.environ | {"RAY_ADDRESS": address}
        self.drivers = []
        self.pause("")
        self.forget()

    def start(self, *arguments):
        command = [sys.executable, "-c", DRIVER, self.folder, *arguments, *ON_RAY]
        self.drivers.append(subprocess.Popen(command, env=self.environment, stderr=subprocess.PIPE, text=True))
        return self.drivers[-1]

    def run(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def finish(self, driver, status=0):
        messages = driver.communicate(timeout=300)[1]
        assert driver.returncode == status, messages
        return messages

    def pause(self, name):
        s.write(self.folder / "pause", name)

    def forget(self):
        s.write(self.folder / "log", "")

    def logged(self, key):
        lines = [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]
        return [line for line in lines if key in line]

    def tries(self):
        return Counter(name for line in self.logged("files") for name in line["files"])

    def decodes(self):
        return Counter(line["chunk"] for line in self.logged("chunk"))


@pytest.fixture
def control(site, tmp_path_factory):
    control = Control(tmp_path_factory.mktemp("control"), site.address)
    yield control
    for driver in control.drivers:
        driver.kill()
        driver.communicate()


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def exported_locally(arguments, folder):
    s.succeed(*arguments, folder)
    return s.contents(folder)


def weight_files(contents):
    return sorted(name for name in contents if name.endswith(".safetensors"))


def test_a_dead_node_costs_only_its_own_file_and_each_chunk_is_decoded_once(site, control, tmp_path, out):
    local = exported_locally(EXPORT, tmp_path / "local")
    held_up = weight_files(local)[1]
    control.pause(held_up)
    driver = control.start(*EXPORT, out)
    wait_until(lambda: len(list(tmp_path.glob(".out*/new/*.safetensors"))) == len(weight_files(local)) - 1)
    wait_until(lambda: control.tries()[held_up])
    (node_id,) = [line["node"] for line in control.logged("files") if held_up in line["files"]]
    site.kill_node(node_id)
    control.pause("")
    control.finish(driver)

    assert s.contents(out) == local
    assert sorted(path.name for path in tmp_path.iterdir()) == ["local", "out"]
    assert {name: count for name, count in control.tries().items() if count > 1} == {held_up: 2}
    assert len({line["node"] for line in control.logged("files")}) >= 2
    assert any(name.endswith(".relay") for name in control.tries())
    assert set(control.decodes().values()) == {1}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_an_export_resumes_after_its_driver_is_stopped(number, status, control, tmp_path, out):
    local = exported_locally(EXPORT, tmp_path / "local")
    held_up, *others = weight_files(local)
    control.pause(held_up)
    driver = control.start(*EXPORT, out)
    journal = tmp_path / ".out.ckpt-convert/journal"
    wait_until(lambda: journal.exists() and all(f'"name": "{name}"' in journal.read_text() for name in others))
    driver.send_signal(number)
    assert ("Kept" in control.finish(driver, status)) == (number == signal.SIGTERM)
    control.pause("")
    if number == signal.SIGKILL:
        control.forget()
        assert f"Resuming: {len(others)} of" in control.run(*EXPORT, out)
        assert control.tries() == {held_up: 1}
    else:
        # A local run can take over too, and publishes no relay file.
        assert f"Resuming: {len(others)} of" in s.succeed(*EXPORT, out).stderr
    assert s.contents(out) == local


def test_ranks_in_a_bucket_equal_a_local_export(control, tmp_path):
    url = f"s3://{emulators.BUCKET}/{uuid.uuid4().hex}"
    # The second replaces the first, so its files wait beside that.
    for number, flags in enumerate([[], ["--overwrite", "--max-shard-size=10kB"]]):
        control.forget()
        control.run(*SPLIT, *flags, url, "--scratch", tmp_path / "scratch")
        stored = {name: (locate(url) / name).read() for name in files_under(locate(url))}
        assert stored == exported_locally([*SPLIT, *flags], tmp_path / str(number))
        assert set(control.decodes().values()) == {1}
        assert len(control.logged("files")) > 2
    assert not s.contents(tmp_path / "scratch")


def test_nodes_drop_the_axis_of_pmap_as_the_driver_does(control, tmp_path, out):
    kernel = s.normal(3, 4)
    source = s.save(tmp_path / "ckpt", {"params.fc.kernel": np.stack([kernel, kernel]), "step": np.int32([5, 5])})
    control.run("orbax2hf", source, out)
    s.assert_same(s.load(out), {"fc.weight": kernel.T})


def test_nodes_that_do_not_share_the_folder_are_named(control, tmp_path, out):
    s.write(control.folder / "unshared", "")
    assert "does not share the folder" in control.run(*EXPORT, out, status=4)
    assert not list(tmp_path.iterdir())


def test_nan_is_refused_by_its_tensors_name_and_leaves_nothing(control, tmp_path, out):
    arrays = s.llama_arrays()
    name = next(name for name in arrays if "embed" in name)
    source = s.save(tmp_path / "ckpt", arrays | {name: np.full_like(arrays[name], np.nan)})
    messages = control.run("orbax2hf", source, *SPLIT[2:], out, "--non-finite=error", status=3)
    assert "NaN in model.embed_tokens.weight" in messages
    assert [path.name for path in tmp_path.iterdir()] == ["ckpt"]


# A program that is connected by itself, to a cluster with no node that is large enough.
CONNECTED = """
import os, ray
from converters.commands.cluster.connection import connected
from converters.planning.options import Options
ray.init(log_to_driver=False)
del os.environ["RAY_ADDRESS"]
with connected(Options(workers=2), print):
    pass
assert ray.is_initialized()
"""


def test_a_cluster_without_room_gets_a_notice_since_it_may_grow(control):
    result = subprocess.run([sys.executable, "-c", CONNECTED], env=control.environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "No Ray node has 2 cores" in result.stdout


# Stops in the place of ray.init, so that Ray never starts, bound or not.
UNSTARTED = """
import os, sys, converters
from converters.commands.cluster import connection
if sys.argv[3] == "imported before":
    import ray
def report(ray, address):
    print(address, os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"), ray._private.ray_constants.ENABLE_RAY_CLUSTER)
    sys.exit()
assert connection._connect
connection._connect = report
converters.convert_steps(sys.argv[1], sys.argv[2], mapping="raw", engine="ray")
"""


@pytest.mark.parametrize("ray", ["not imported", "imported before"])
def test_a_local_ray_is_bound_to_loopback_without_the_tests_setting(ray, out):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    command = [sys.executable, "-c", UNSTARTED, s.LLAMA_RUN, out / "{step}", ray]
    assert subprocess.run(command, env=environment, capture_output=True, text=True).stdout == "local 0 False\n"


def test_the_nodes_average_the_steps_that_the_driver_chose(control, tmp_path, out):
    for step in (1, 2, 3):
        s.save(tmp_path / f"run/{step}", {f"{layer}.kernel": s.normal(40, 30, seed=step) for layer in "ab"})
    mean = ["orbax2hf", tmp_path / "run", "--average=last:2", "--max-shard-size=5kB"]
    control.run(*mean, out)
    assert s.contents(out) == exported_locally(mean, tmp_path / "local")
    assert set(control.decodes().values()) == {3}  # The mean's chunk, and that of each step.


def test_the_nodes_find_a_base_that_was_given_by_a_relative_path(control, tmp_path, out, monkeypatch):
    monkeypatch.chdir(s.DATA / "fine-tunes/tunix-qwen2-lora-hf-base")
    merge = ["orbax2hf", "checkpoint", "--lora=merge", "--lora-alpha=5", "--base=base", "--max-shard-size=10kB"]
    control.run(*merge, out)
    assert s.contents(out) == exported_locally(merge, tmp_path / "local")


def test_a_train_config_gives_the_same_export_on_a_cluster(control, tmp_path, out):
    case = s.DATA / "maxtext-layers/deepseek2-unscanned"
    export = ["orbax2hf", case / "checkpoint", "--train-config", case / "run.yml", "--max-shard-size=60kB"]
    control.run(*export, out)
    assert s.contents(out) == exported_locally(export, tmp_path / "local")


def test_split_gguf_is_the_same_from_a_cluster(control, tmp_path, out):
    from gguf_files import with_tokenizer

    export = ["export", s.LLAMA_RUN, "--config", s.LLAMA_CONFIG]
    export += ["--tokenizer", with_tokenizer(tmp_path / "tokenizer"), "--format=gguf", "--quantize=q8_0"]
    export += ["--max-shard-size=15kB"]
    control.run(*export, out)
    assert len(list(out.glob("*.gguf"))) > 1
    assert '"uint8"' in (out / "conversion.json").read_text()
    assert s.contents(out) == exported_locally(export, tmp_path / "local")
