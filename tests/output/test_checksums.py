"""A tensor's CRC from its parts, in any order and however many they are."""

import itertools
import random
import zlib

import numpy as np
import pytest
import support as s

import converters
from converters.output.checksums import Span, Written
from converters.output.sink import FileSink


@pytest.mark.parametrize("seed", range(20))
def test_spans_in_any_order_give_the_crc_of_the_whole(seed):
    rng = random.Random(seed)
    data = rng.randbytes(5000)
    cuts = [0, *sorted(rng.sample(range(1, len(data)), seed)), len(data)]
    spans = [Span.of(start, data[start:end]) for start, end in itertools.pairwise(cuts)]
    rng.shuffle(spans)
    written = Written(len(data))
    for span in spans:
        assert written.crc_if_whole() is None
        written.add(span)
    assert written.crc_if_whole() == zlib.crc32(data)


def test_a_gap_is_not_made_up_for_by_an_overlap():
    for starts in itertools.combinations_with_replacement(range(6), 6):
        written = Written(24)
        for start in starts:
            written.add(Span.of(4 * start, b"four"))
        if len(set(starts)) == 6:
            assert written.crc_if_whole() == zlib.crc32(b"four" * 6)
        else:
            with pytest.raises(AssertionError, match="twice"):
                written.crc_if_whole()


def test_runs_of_one_element_reach_the_sink_in_batches(tmp_path, out, monkeypatch):
    # Arrays that alternate along two dimensions are not woven.
    arrays = {f"w{index // 2}_{index % 2}": s.normal(3, 2500, seed=index) for index in range(4)}
    mapping = s.write(tmp_path / "m.yaml", "version: 1\nrules: [{from: 'w{i}_{j}', to: w, axes: d f -> d f i j}]")
    counts, write = [], FileSink.write
    monkeypatch.setattr(FileSink, "write", lambda *given: [counts.append(len(given[2])), write(*given)])
    exported = s.exported(s.save(tmp_path / "ckpt", arrays), out, mapping=mapping)
    s.assert_same(exported, {"w": np.stack(list(arrays.values()), axis=-1).reshape(3, 2500, 2, 2)})
    assert sum(counts) == 30_000
    assert max(counts) <= 2048
    converters.verify(out)
