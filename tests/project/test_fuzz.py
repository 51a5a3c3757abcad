import subprocess
import sys

import pytest
import support as s


def test_only_conversion_errors_come_out_of_damaged_files():
    done = subprocess.run([sys.executable, s.ROOT / "tests/fuzz.py", "40"], capture_output=True, text=True)
    assert done.stdout == "0 findings in 1160 inputs\n", done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.msgpack", b"\x81\xa1a" * 5000),
        ("model.msgpack", b"\x81\xa1a\xdd\xff\xff\xff\xff"),
        ("_METADATA", b'{"a":' * 200 + b"1" + b"}" * 200),
        ("w/.zarray", b'{"shape": [9999999], "chunks": [1], "dtype": "<f4", "order": "C", "compressor": null}'),
        (
            "w/.zarray",
            b'{"shape": [4611686018427387904], "chunks": [1], "dtype": "<f4", "order": "C", "compressor": null}',
        ),
    ],
    ids=range(5),
)
def test_input_past_a_limit_is_refused(name, content, tmp_path, out):
    s.write(tmp_path / "ckpt" / name, "").write_bytes(content)
    s.fail(3, ["orbax2hf", tmp_path / "ckpt", out], "limit")
