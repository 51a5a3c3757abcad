"""The examples that end each --help, by command. The program's own are under the empty name."""

from typing import NamedTuple


class Example(NamedTuple):
    task: str
    # What follows the program's name.
    arguments: str


_EXAMPLES = {
    "": [
        Example("See what a checkpoint holds", "inspect run/"),
        Example("Export its latest step", "export run/ out/ --config config.json --dtype bf16"),
        Example("Check the export", "verify out/ --source run/"),
        Example("See a command's options", "export --help"),
    ],
    "inspect": [
        Example("List the latest step's arrays, and the mappings that fit", "inspect run/"),
        Example("List one step in a bucket, for a script", "inspect gs://bucket/run --step 1000 --json"),
    ],
    "export": [
        Example("See the plan first", "export run/ out/ --config config.json --dry-run"),
        Example("Fit your own PyTorch module", "export run/ out/ --like model.py:Net --example example.npz"),
        Example("Cast and split a Hugging Face model", "export org/model out/ --dtype bf16 --tp 2"),
        Example("Make a file for llama.cpp", "export org/model out/ --format gguf --quantize q8_0"),
    ],
    "orbax2hf": [
        Example("Export a fine-tune of a published model", "orbax2hf run/ out/ --config org/model --dtype bf16"),
        Example("Export a MaxText run by its own settings", "orbax2hf gs://bucket/run out/ --train-config run.yml"),
        Example("Merge a Tunix LoRA run", "orbax2hf run/ out/ --lora merge --base org/model --lora-alpha 32"),
        Example("Average the last five steps", "orbax2hf run/ out/ --config config.json --average last:5"),
    ],
    "tf2hf": [
        Example("Export a BERT that has its bert_config.json beside it", "tf2hf bert/ out/"),
        Example("Make a state dict of a SavedModel", "tf2hf saved_model/ out/ --format pytorch"),
    ],
    "batch": [
        Example("Export the steps that are new", "batch run/ 'out/{step}' --config config.json"),
        Example("Export each thousandth step on Ray", "batch run/ 'out/{step}' --every 1000 --engine ray"),
    ],
    "verify": [
        Example("Check the files after a copy", "verify out/"),
        Example("Compare every tensor with the checkpoint", "verify out/ --source run/"),
        Example("Compare the model with the training code", "verify out/ --logits logits.npz"),
    ],
    "push": [
        Example("See what would be uploaded and removed", "push out/ org/model --private --dry-run"),
        Example("Upload to a private repository", "push out/ org/model --private"),
    ],
    "hf2orbax": [
        Example("Start a MaxText run from a published model", "hf2orbax org/model start/ --mapping maxtext-qwen3"),
    ],
    "mapping": [
        Example("Find your model's family", "mapping list"),
        Example("Start a mapping of your own", "mapping draft run/ > mine.yaml"),
    ],
    "mapping list": [
        Example("Find your model's family", "mapping list"),
    ],
    "mapping show": [
        Example("Print a family with all that it extends", "mapping show maxtext-gemma3 --resolved"),
    ],
    "mapping draft": [
        Example("Start a mapping to edit", "mapping draft run/ > mine.yaml"),
        Example("Find it from your PyTorch module", "mapping draft run/ --like model.py:Net --example example.npz"),
    ],
}


def examples_of(name: str) -> str:
    """The section of --help for a command's full name, such as `convert mapping draft`."""
    program, _, command = name.partition(" ")
    lines = ["examples:"]
    for example in _EXAMPLES[command]:
        lines += [f"  # {example.task}", f"  {program} {example.arguments}"]
    return "\n".join(lines)
