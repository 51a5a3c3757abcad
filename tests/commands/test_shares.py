"""How an export is divided among tasks. These run in this process, on pickled copies as they would on Ray."""

import pickle
from contextlib import nullcontext

import emulators
import numpy as np
import pytest
import support as s

import converters
from converters.commands.cluster import driver, shares
from converters.output.work_folder import files_under
from converters.storage import locate

SPLIT = {"config": s.LLAMA_CONFIG, "tp": 2}


class InProcess:
    """Stands in for a Cluster."""

    def __init__(self):
        self.started = []
        self.after_a_task = lambda assignment: None

    def shared(self, value):
        return value

    def start(self, *call):
        self.started.append(pickle.dumps(call))
        return self.started[-1]

    def next_ended(self):
        return self.started.pop(0)

    def result(self, task):
        function, job, assignment = pickle.loads(task)
        result = pickle.loads(pickle.dumps(function(job, assignment)))
        self.after_a_task(assignment)
        return result


@pytest.fixture
def cluster(monkeypatch):
    cluster = InProcess()
    monkeypatch.setattr(driver, "connected", lambda *_: nullcontext(cluster))
    return cluster


@pytest.mark.parametrize(
    "options",
    [
        {"config": s.LLAMA_CONFIG},
        {"mapping": "raw", "max_shard_size": 1},
        SPLIT | {"format": "pytorch", "dtype": "fp16"},
        SPLIT | {"tp": 4, "tp_layout": "vllm", "max_shard_size": 9000},
    ],
)
def test_the_tasks_write_what_a_local_export_does(options, cluster, tmp_path):
    for engine in ("local", "ray"):
        converters.convert(s.LLAMA_RUN, tmp_path / engine, engine=engine, **options)
    assert s.contents(tmp_path / "ray") == s.contents(tmp_path / "local")


def test_a_tensorflow_checkpoint_goes_to_gcs(cluster, out, monkeypatch):
    source, options = s.GOLDENS / "tf-bert/checkpoint", s.golden_options("tf-bert") | {"max_shard_size": 20_000}
    converters.convert(source, out, **options)
    with emulators.emulator("gs") as service:
        for name, value in emulators.settings("gs", service.server_port).items():
            monkeypatch.setenv(name, value)
        folder = locate(f"gs://{emulators.BUCKET}/model")
        converters.convert(source, str(folder), engine="ray", **options)
        assert {name: (folder / name).read() for name in files_under(folder)} == s.contents(out)


def test_a_damaged_relay_file_is_found_and_made_again(cluster, out):
    def damage(assignment):
        if assignment.share.is_relay:
            (place,) = assignment.places.values()
            np.memmap(place, mode="r+")[0] ^= 1

    cluster.after_a_task = damage
    with pytest.raises(converters.OutputError, match="was damaged in"):
        converters.convert(s.LLAMA_RUN, out, engine="ray", **SPLIT)
    cluster.__init__()
    converters.convert(s.LLAMA_RUN, out, engine="ray", **SPLIT)
    converters.verify(out, source=s.LLAMA_RUN)


def test_files_with_arrays_of_their_own_need_no_relay(tmp_path):
    source = s.save(tmp_path / "ckpt", {name: s.normal(50) for name in "abcd"})
    files = converters.plan(source, mapping="raw", max_shard_size=200).files
    assert shares.divide(files, 200) == [shares.Share((file,)) for file in files]
