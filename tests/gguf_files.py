"""Models for --format gguf, and its files as the gguf package reads them."""

import gguf
import support as s
import tokenizers
import transformers
from published import tiny_folder

PROMPT = " ".join(["a bad cab faced a faded cafe each decade"] * 4)
EXPERTS = {
    "mixtral": {"num_local_experts": 3},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True},
}
GEMMA = {"query_pre_attn_scalar": 8, "sliding_window": 8, "num_hidden_layers": 6}
USUAL = EXPERTS | {"gemma2": GEMMA, "gemma3_text": GEMMA, "mistral": {"sliding_window": None}}


def with_tokenizer(folder):
    """Adds one that is small enough for every model here, since it knows only the letters of the prompt."""
    pieces = ["<s>", "</s>", *"abcdefhĠĊ", "ca"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(pieces)}, [("c", "a")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    fast.save_pretrained(folder)
    return folder


def model_folder(folder, model_type="llama", **changes):
    usual = {"max_position_embeddings": 512} | USUAL.get(model_type, {})
    return with_tokenizer(tiny_folder(folder, model_type, **usual | changes))


def with_images(text_folder, folder, **saving):
    """A multimodal Gemma 3 around a text model."""
    text = s.pretrained(text_folder)
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=text.config.to_dict(), vision_config=tower, mm_tokens_per_image=4)
    model = transformers.Gemma3ForConditionalGeneration(config)
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.save_pretrained(folder, **saving)
    return with_tokenizer(folder)


def export(source, out, *flags):
    return s.succeed("export", source, out, "--format=gguf", *flags)


def tensors_in(folder):
    return {tensor.name: tensor for file in sorted(folder.glob("*.gguf")) for tensor in gguf.GGUFReader(file).tensors}


def bytes_in(folder):
    return {name: (tensor.tensor_type.name, tensor.data.tobytes()) for name, tensor in tensors_in(folder).items()}


def metadata_in(folder):
    return {key: field.contents() for key, field in gguf.GGUFReader(min(folder.glob("*.gguf"))).fields.items()}
