"""The order of the steps that complete and check a config."""

from collections import Counter
from collections.abc import Sequence

from converters.core import dtypes
from converters.core.tensors import Tensor
from converters.mapping.language.config_rules import ConfigRules
from converters.mapping.resolve.config import (
    computing,
    filling,
    kinds,
    layer_rope,
    model_class,
    nesting,
    published,
    screening,
    training,
    vocabulary,
)
from converters.mapping.resolve.config.purpose import Purpose
from converters.mapping.resolve.config.settings import Settings
from converters.mapping.resolve.config.tokenizer import Tokenizer
from converters.mapping.resolve.config.values import RUN, SET, SHAPES, TENSORS, Config, shown
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.sizes import Sizes

# transformers 5 reads the first key, and most of 4 the second.
DTYPE_KEYS = ("dtype", "torch_dtype")


def complete(config: Config, matching: Matching, sizes: Sizes, settings: Settings, is_named: bool) -> None:
    """Adds to the user's values what the shapes and the mapping give, and notes every problem."""
    spec = matching.spec
    if spec.config.is_published:
        published.complete(config, matching, settings)
        return
    for key, size in sizes.for_config().items():
        config.put(key, size, config.origins[key] if config.values.get(key) is not None else SHAPES)
    _refuse_trimming_by_run(config, matching, sizes)
    filling.fix(config, matching)
    if config.purpose is Purpose.EXPORT:
        vocabulary.take_token_ids(config, spec.config, settings.tokenizer)
    filling.fill_in(config, spec, settings, is_named)
    layer_rope.refuse_older_keys(config, spec.config)
    layer_rope.write_for_each_type(config, spec.config)
    computing.compute(config, spec.config, sizes.written)
    filling.choose_adjustments(config, matching)
    if spec.floats_only:
        _drop_quantization(config)

    if config.purpose is Purpose.EXPORT:
        _check_that_it_loads(config, matching, sizes, settings.tokenizer)
    elif config.purpose is Purpose.HF2ORBAX:
        screening.screen(config, matching, model_class.describe(config, matching))
    if config.purpose.checks_settings:
        training.compare(config, spec)
    if config.purpose.needs_whole_config:
        filling.report_assumptions(config)


def written(config: Config, rules: ConfigRules, settings: Settings) -> Config:
    """The content of config.json."""
    result = published.written(config, rules, settings) if rules.is_published else config
    values = nesting.closed(result.values, rules.nested)
    origins = dict(result.origins)
    for name in values.keys() - origins.keys():
        of_entries = [origin for key, origin in result.origins.items() if key.startswith(f"{name}.")]
        origins[name] = ", ".join(dict.fromkeys(of_entries))
    return Config(values, {key: origins[key] for key in values})


def _refuse_trimming_by_run(config: Config, matching: Matching, sizes: Sizes) -> None:
    """A run stores all that its settings say, so a smaller size there is a sign of another run's settings."""
    for axis, size in sizes.trimmed.items():
        key = matching.spec.label(axis)
        if config.origins.get(key) == RUN:
            config.refuse(key, f"{key} is {size} in the config, but {sizes.shared[axis]} in the checkpoint")


def _drop_quantization(config: Config) -> None:
    if nesting.QUANTIZATION not in config.values:
        return
    if config.values[nesting.QUANTIZATION]:
        config.notices.append("The config's quantization_config is left out: these weights are not quantized.")
    config.remove(nesting.QUANTIZATION)


def _check_that_it_loads(config: Config, matching: Matching, sizes: Sizes, tokenizer: Tokenizer) -> None:
    """Holds the config to the class that will read it, and to the tokenizer."""
    spec = matching.spec
    reader = model_class.describe(config, matching)
    left_out = screening.screen(config, matching, reader)
    screening.report(config, left_out)
    vocabulary.check_trimming(config, spec, sizes, tokenizer)
    vocabulary.check_tokenizer_fits(config, tokenizer)
    vocabulary.drop_unusable_defaults(config, spec.config)
    kinds.check_listed_keys(config, reader.keys, spec.config.derived)


def add_dtype(config: Config, tensors: Sequence[Tensor]) -> None:
    """Records the dtype that most weights have. An empty config stays empty, since none is written."""
    weights = Counter[str]()
    for tensor in tensors:
        if dtypes.is_castable(tensor.dtype):
            weights[dtypes.name(tensor.dtype)] += tensor.nbytes // tensor.dtype.itemsize
    if not weights or not config.values:
        return
    dtype, _ = weights.most_common(1)[0]
    for key in DTYPE_KEYS:
        if config.origins.get(key) == SET and config.values[key] != dtype and config.purpose.checks_settings:
            wanted = shown(config.values[key])
            config.refuse(key, f"--set {key} says {wanted}, but the tensors are {dtype}. It is --dtype that casts them")
        config.put(key, dtype, TENSORS)
