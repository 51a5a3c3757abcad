"""Wrong usage: one clear message, and the right status."""

import pytest
import support as s

import converters


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dtype=int8"], "bf16, fp16 or fp32"),
        (["--max-memory=1,5GB"], "such as 500MB"),
        (["--workers=0"], "positive"),
        (["--format=onnx"], "gguf, pytorch, safetensors"),
        (["--mapping=llama"], "nnx-llama"),
        (["--mapping=lost.yaml"], "Cannot read the mapping"),
        (["--config=lost.json"], "Found no config"),
        (["--config", s.ROOT / "Makefile"], "Makefile.*line 1"),
        (["--set=rope_theta"], "KEY=VALUE"),
        (["--tp-layout=vllm"], "need --tp"),
        (["--mapping=raw", "--ignore=*"], "No weights are left"),
        (["--frobnicate"], "--help"),
    ],
)
def test_wrong_usage(flags, message, out):
    s.fail(2, ["orbax2hf", s.LLAMA_RUN, out, *flags], message)


def test_a_dtype_that_the_format_lacks(out):
    s.fail(
        2,
        ["orbax2hf", s.FORMATS / "orbax_0.12.13_dtypes", out, "--mapping=raw"],
        "int4 is int4",
        "complex128",
        "--ignore",
    )


@pytest.mark.parametrize("keywords", [{"overwrite": "false"}, {"ignore": 5}, {"config": 5}, {"mapping": 5}], ids=str)
def test_a_keyword_of_the_wrong_type(keywords, out):
    with pytest.raises(converters.UsageError, match=f"`{min(keywords)}` cannot be"):
        converters.convert(s.LLAMA_RUN, out, **keywords)
