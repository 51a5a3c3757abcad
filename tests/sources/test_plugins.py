"""What a source plugin gets wrong is reported, and never exported."""

import io
import subprocess

import numpy as np
import pytest
import support as s

import converters
from converters.planning.survey import list_chunks
from converters.plugin_api import Array, Box, Chunk


@pytest.mark.parametrize(
    "boxes",
    [[((0, 0), (6, 4)), ((0, 0), (6, 4))], [((0, 0), (6, 4))], [((0,), (48,))], []],
    ids=["overlap", "gap", "rank", "none"],
)
def test_chunks_must_cover_their_array_exactly_once(boxes):
    chunks = [Chunk(Box(*box), lambda: io.BytesIO(bytes(24)), "memory") for box in boxes]
    array = Array("w", (6, 8), np.dtype("u1"), lambda: chunks)
    assert "do not cover it exactly once" in list_chunks([array]).problems["w"]
    with pytest.raises(converters.SourceError, match="do not cover"):
        array.read()


def test_a_plugin_that_cannot_be_imported_is_named(tmp_path, monkeypatch):
    s.write(tmp_path / "broken-1.dist-info/METADATA", "Name: broken\nVersion: 1\n")
    s.write(tmp_path / "broken-1.dist-info/entry_points.txt", "[ckpt_convert.sources]\nslab = slab_typo:Slab\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = subprocess.run([*s.COMMAND, "inspect", s.LLAMA_RUN], capture_output=True, text=True)
    assert done.returncode == 2
    assert "slab_typo" in done.stderr
    assert "uninstall broken" in done.stderr
