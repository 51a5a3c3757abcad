"""What people write without this tool: scripts.py NAME SRC DST."""

import os
import sys
import zlib
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"


def llama(source: str, target: Path) -> None:
    import numpy as np
    import orbax.checkpoint as ocp
    import torch
    from flax.traverse_util import flatten_dict, unflatten_dict
    from safetensors.torch import save_file

    checkpointer = ocp.PyTreeCheckpointer()
    paths = flatten_dict(checkpointer.metadata(source).item_metadata.tree)
    on_host = unflatten_dict({path: ocp.RestoreArgs(restore_type=np.ndarray) for path in paths})
    arrays, tensors = flatten_dict(checkpointer.restore(source, restore_args=on_host)), {}
    for path in paths:
        tensor = torch.from_numpy(arrays.pop(path).view(np.uint16)).view(torch.bfloat16)
        tensor = tensor.mT if path[-2] == "kernel" else tensor
        if path[0] == "layers":
            module = ".".join(path[1:-2])
            tensors |= {
                f"model.layers.{i}.{module}.weight": t.contiguous().clone() if t.ndim == 1 else t.contiguous()
                for i, t in enumerate(tensor)
            }
        else:
            tensors[f"{'' if path[0] == 'lm_head' else 'model.'}{path[0]}.weight"] = tensor.contiguous()
    save_file(tensors, target / "model.safetensors", {"format": "pt"})


def flax(source: str, target: Path) -> None:
    from flax import serialization
    from safetensors.numpy import save_file

    params = serialization.msgpack_restore(Path(source, "flax_model.msgpack").read_bytes())["params"]
    save_file(
        {f"{name}.weight": leaf["kernel"].T.copy() for name, leaf in params.items()}, target / "model.safetensors"
    )


def tensorflow(source: str, target: Path) -> None:
    import tensorflow as tf
    from safetensors.numpy import save_file

    reader = tf.train.load_checkpoint(f"{source}/ckpt")
    keys = [key for key in reader.get_variable_to_shape_map() if "/kernel/" in key]
    tensors = {f"{key.partition('/')[0]}.weight": reader.get_tensor(key).T.copy() for key in keys}
    save_file(tensors, target / "model.safetensors")


def merge(source: str, target: Path) -> None:
    """`source` holds the folders `base` and `adapter`, so the factors have been converted already."""
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(f"{source}/base", dtype="auto")
    PeftModel.from_pretrained(base, f"{source}/adapter").merge_and_unload().save_pretrained(target)


def back(source: str, target: Path) -> None:
    """A Hugging Face Llama as an NNX tree with stacked layers."""
    import ml_dtypes  # noqa: F401  It gives NumPy bfloat16.
    import numpy as np
    import orbax.checkpoint as ocp
    from flax.traverse_util import unflatten_dict
    from safetensors.numpy import load_file

    tensors = {}
    for file in Path(source).glob("*.safetensors"):
        tensors |= load_file(file)
    arrays = {
        "embed_tokens.embedding.value": tensors.pop("model.embed_tokens.weight"),
        "norm.weight.value": tensors.pop("model.norm.weight"),
        "lm_head.kernel.value": tensors.pop("lm_head.weight").T,
    }
    modules = {name.split(".", 3)[3].removesuffix(".weight") for name in tensors}
    layer_count = len(tensors) // len(modules)
    for module in modules:
        layers = [tensors.pop(f"model.layers.{index}.{module}.weight").T for index in range(layer_count)]
        arrays[f"layers.{module}.{'weight' if 'norm' in module else 'kernel'}.value"] = np.stack(layers)
    ocp.Checkpointer(ocp.StandardCheckpointHandler()).save(target, unflatten_dict(arrays, sep="."), force=True)


def compare_trees(ours: str, theirs: Path) -> None:
    import jax
    import numpy as np
    import orbax.checkpoint as ocp

    def checksums(folder: Path) -> object:
        tree = ocp.StandardCheckpointer().restore(folder)
        return jax.tree.map(lambda array: (array.shape, zlib.crc32(np.ascontiguousarray(array).view(np.uint8))), tree)

    if checksums(Path(ours)) != checksums(theirs):
        sys.exit("Orbax restores different trees from the script's and the tool's checkpoints.")


def compare_merged(ours: str, theirs: Path) -> None:
    """The two may round a sum differently, by one step of bfloat16."""
    import torch
    from safetensors.torch import load_file

    left, right = load_file(f"{ours}/model.safetensors"), load_file(theirs / "model.safetensors")
    is_close = (torch.allclose(left[name], right[name], rtol=2**-7, atol=1e-4) for name in left)
    if left.keys() != right.keys() or not all(is_close):
        sys.exit("PEFT and the tool give different tensors.")


def compare_gguf(theirs: str, ours: Path) -> None:
    import gguf

    def checksums(file: str | Path) -> dict[str, object]:
        tensors = gguf.GGUFReader(file).tensors
        return {tensor.name: (tensor.tensor_type, tensor.data.shape, zlib.crc32(tensor.data)) for tensor in tensors}

    if checksums(theirs) != checksums(ours / "model.gguf"):
        sys.exit("llama.cpp's converter and the tool give different tensors.")


def compare(ours: str, theirs: Path) -> None:
    import torch
    from safetensors.torch import load_file

    left, right = load_file(f"{ours}/model.safetensors"), load_file(theirs / "model.safetensors")
    if left.keys() != right.keys() or not all(torch.equal(left[name], right[name]) for name in left):
        sys.exit("The script and the tool give different tensors.")


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(exist_ok=True)
    programs = {
        each.__name__: each for each in (llama, flax, tensorflow, merge, back, compare_trees, compare_merged, compare)
    }
    programs["compare_gguf"] = compare_gguf
    programs[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
