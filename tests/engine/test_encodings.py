"""Q8_0 and FP8: the bytes, and that the engine gives an encoding whole rows however an array is stored."""

import tracemalloc

import gguf
import numpy as np
import pytest
import support as s
import torch
import transformers
from gguf_files import with_images

import converters
from converters import encodings, engine
from converters.core.moves import Axis, Move
from converters.core.tensors import Tensor
from converters.engine.encoding import Encoder
from converters.planning.arranging import fp8

AWKWARD = np.zeros((6, 64), np.float32)
AWKWARD[1] = np.arange(64) - 31.5
AWKWARD[1, [0, 63]] = 127
AWKWARD[2, :4] = 127, np.nextafter(np.float32(0.5), 0), -0.5, -0.0
AWKWARD[3] = s.normal(64) * 1e-30
AWKWARD[4] = s.normal(64) * 1e5
AWKWARD[5] = s.normal(64)


@pytest.mark.parametrize("rows", [AWKWARD, s.normal(300, 2048)], ids=["awkward", "random"])
def test_q8_0_has_the_official_bytes_and_reports_its_error(rows):
    [got], rounding = encodings.ENCODINGS["q8_0"].encode(rows.copy())
    want = gguf.quantize(rows, gguf.GGMLQuantizationType.Q8_0)
    assert got.tobytes() == want.tobytes()
    restored = gguf.dequantize(want, gguf.GGMLQuantizationType.Q8_0)
    assert rounding == (np.abs(restored - rows).max(), np.abs(rows).max())


def test_fp8_has_the_codes_that_torch_gives():
    (codes, scales), rounding = encodings.ENCODINGS["fp8"].encode(AWKWARD.copy())
    assert scales[0] == 1
    want = (torch.tensor(AWKWARD) / torch.tensor(scales)).clamp(-448, 448).to(torch.float8_e4m3fn)
    assert codes.tobytes() == want.view(torch.uint8).numpy().tobytes()
    assert rounding.error == np.abs(want.float().numpy() * scales - AWKWARD).max()


@pytest.mark.parametrize("tiles", [1 << 20, 64 << 20], ids=["through scratch", "in memory"])
@pytest.mark.parametrize("spec", [("x", None, None), (None, None, "x"), ("x", None, "y")])
def test_rows_arrive_whole_from_any_sharding(spec, tiles, tmp_path):
    stacked = s.normal(1024, 3, 512)
    source = s.save(tmp_path / "in", {"w": s.shard(stacked, *spec, x=4, y=2)})
    arrays = converters.open_checkpoint(source)
    axes = (Axis(1024, 0, 1, 1, 1), Axis(512, 2, 1, 0, 1))
    floats = [Tensor(f"t{i}", (512, 1024), stacked.dtype, (Move("w", (0, i, 0), (0, 0), axes),)) for i in range(3)]
    tensors = [encodings.encoded(tensor, "q8_0")[0] for tensor in floats]
    sink = engine.InMemory(tensors)
    engine.run(tensors, arrays, sink, engine.Budget(3, 1 << 20, 64 << 20, tiles), tmp_path)
    for layer, got in enumerate(sink.values):
        want = gguf.quantize(np.ascontiguousarray(stacked[:, layer].T), gguf.GGMLQuantizationType.Q8_0)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", encodings.ENCODINGS)
@pytest.mark.parametrize("width", [512, 1 << 18])
def test_the_budget_counts_what_an_encoder_holds(name, width):
    plain, encoding = (engine.Budget.of(1 << 30, 1, 0, encodes=encodes) for encodes in (False, True))
    rows = np.ones((encoding.block // 4 // width, width), np.float32)
    tensors = encodings.encoded(Tensor("t", rows.shape, rows.dtype, ()), name)
    encoder = Encoder(tensors, engine.InMemory(tensors), lambda *_: None)
    tracemalloc.start()
    encoder.write(0, [0], rows.data.cast("B"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.size < peak < plain.tiles - encoding.tiles


def tiny_folder(folder, model_type):
    if model_type == "gemma3":
        return with_images(tiny_folder(folder, "gemma3_text"), folder.with_name("with images"))
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 1}
    if model_type == "qwen3_moe":
        sizes |= {"num_experts": 9, "moe_intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, pad_token_id=None, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("model_type", fp8._recipe().model_types)
def test_transformers_loads_fp8(model_type, tmp_path):
    from safetensors.torch import save_file

    source, out = tiny_folder(tmp_path / "source", model_type), tmp_path / "out"
    result = s.succeed("export", source, out, "--quantize", "FP8", "--max-shard-size", "20kB")
    s.succeed("verify", out, "--source", source)
    got, original = s.load(out), s.load(source)
    scales = {name.removesuffix("_scale"): got.pop(name) for name in list(got) if name.endswith("_scale")}
    restored = {name: tensor.float() * scales.get(name, 1) for name, tensor in got.items()}
    worst = max((restored[name] - original[name]).abs().max() for name in original)
    assert f"The largest rounding error is {worst:.3g}, in " in result.stderr

    save_file(restored, source / "model.safetensors", {"format": "pt"})
    options = {"dtype": torch.float32, "quantization_config": transformers.CompressedTensorsConfig(dequantize=True)}
    model = transformers.AutoModelForCausalLM.from_pretrained(out, **options)
    ids = torch.arange(2, 14)[None]
    with torch.no_grad():
        assert s.error(model(ids).logits, s.pretrained(source)(ids).logits) < 0.05


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quantize", "fp8", "--tp", 2, "--tp-layout", "vllm"], "further scales"),
        (["--quantize", "fp8", "--format", "pytorch"], "needs --format safetensors"),
        (["--quantize", "q8_0"], "needs --format gguf"),
        (["--quantize", "int4"], "q8_0 or fp8"),
        (["--quantize", "fp8", "--mapping", "flax"], "which tensors are linear"),
    ],
)
def test_refusals(flags, message, out):
    config = [] if "flax" in flags else ["--config", s.LLAMA_CONFIG]
    s.fail(2, ["export", s.LLAMA_RUN, out, *config, *flags], message)


def test_nan_is_not_quantized_and_an_fp8_model_not_again(tmp_path, out):
    arrays = s.llama_arrays()
    converters.convert(s.LLAMA_RUN, tmp_path / "fp8", config=s.LLAMA_CONFIG, quantize="fp8")
    s.fail(2, ["export", tmp_path / "fp8", out, "--quantize", "fp8"], "in floats")
    arrays["layers.mlp.up_proj.kernel.value"][1, 2, 3] = np.nan
    command = ["export", s.save(tmp_path / "in", arrays), out, "--config", s.LLAMA_CONFIG, "--quantize", "fp8"]
    s.fail(3, command, r"layers\.1\.mlp\.up_proj\.weight holds NaN")
    assert not out.exists()
