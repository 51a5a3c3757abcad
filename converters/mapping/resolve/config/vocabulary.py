"""Keeps the config and the tokenizer in step: the ids of special tokens, and the rows that may be trimmed."""

from converters.mapping.language.config_rules import ConfigRules
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config.kinds import TOKEN_KINDS, is_outside_vocabulary
from converters.mapping.resolve.config.tokenizer import Tokenizer
from converters.mapping.resolve.config.values import GENERATION_CONFIG, SET, TOKENIZER, Config
from converters.mapping.resolve.sizes import Sizes

_VOCABULARY = "vocab_size"
_LARGEST_SHARE_OF_PADDING = 0.05
_USUAL_MULTIPLES = (8, 16, 32, 64, 128, 256, 512, 1024)


def take_token_ids(config: Config, rules: ConfigRules, tokenizer: Tokenizer) -> None:
    """Takes the ids that the user left open from the tokenizer, before a default of the mapping or the class can."""
    keys = [key for key in (*rules.defaults, *rules.preset) if key.endswith("_token_id")]
    keys += [key for key, entry in rules.keys.items() if entry.kind in TOKEN_KINDS]
    for key in keys:
        if key in config.values:
            continue
        usual_token = rules.keys[key].token if key in rules.keys else None
        name = _own_name(key)
        found = {
            TOKENIZER: tokenizer.special_id(name.removesuffix("_id"), usual_token),
            GENERATION_CONFIG: tokenizer.id_for_generation(name),
        }
        for origin, token_id in found.items():
            if token_id is not None and not is_outside_vocabulary(config, key, token_id):
                config.put(key, token_id, origin)
                break


def drop_unusable_defaults(config: Config, rules: ConfigRules) -> None:
    """Leaves out the family's usual token ids where this vocabulary is too small to have them."""
    for key, default in {**rules.defaults, **rules.preset}.items():
        is_the_default = key in config.values and config.values[key] == default and config.origins[key] != SET
        if key.endswith("_token_id") and is_the_default and is_outside_vocabulary(config, key, default):
            config.remove(key)
            config.notices.append(f"{key} is left out: the usual {default} lies outside this vocabulary.")


def check_trimming(config: Config, spec: Spec, sizes: Sizes, tokenizer: Tokenizer) -> None:
    """Refuses to cut rows that the tokenizer uses, or more than padding can be unless --set asks for it."""
    for axis, kept in sizes.trimmed.items():
        key, stored = spec.label(axis), sizes.shared[axis]
        keep_all = f"To keep them all, --set {key}={stored}"
        if _own_name(key) == _VOCABULARY and tokenizer.size > kept:
            config.refuse(
                key,
                f"{key} is {kept} in the config, but the tokenizer has {tokenizer.size} tokens and the checkpoint "
                f"{stored} rows, so rows in use would be lost. {keep_all}",
            )
        elif config.origins.get(key) != SET and not _can_be_padding(kept, stored):
            config.refuse(
                key,
                f"{key} is {kept} in the config, but the checkpoint has {stored} rows, which is more than padding. "
                f"The config may be another model's. {keep_all}; to cut them anyway, --set {key}={kept}",
            )
        elif _own_name(key) == _VOCABULARY and tokenizer.unreadable:
            files = ", ".join(sorted(tokenizer.unreadable))
            config.notices.append(f"Could not read {files}, so check that no token needs the trimmed rows.")


def check_tokenizer_fits(config: Config, tokenizer: Tokenizer) -> None:
    """Only a notice, since some published tokenizers have a few tokens that their model never sees."""
    rows = config.values.get(_VOCABULARY)
    if isinstance(rows, int) and _VOCABULARY not in config.mentioned and tokenizer.size > rows:
        config.notices.append(
            f"The tokenizer has {tokenizer.size} tokens, but the embedding has {rows} rows, so the model cannot read "
            f"ids from {rows} on. Check that --tokenizer or --config names this model's tokenizer."
        )


def _own_name(key: str) -> str:
    """A key without the nested objects that lead to it."""
    return key.rpartition(".")[2]


def _can_be_padding(kept: int, stored: int) -> bool:
    lost = stored - kept
    if lost <= _LARGEST_SHARE_OF_PADDING * stored:
        return True
    is_rounded_up = any(stored % multiple == 0 and lost < multiple for multiple in _USUAL_MULTIPLES)
    return is_rounded_up and lost < kept
