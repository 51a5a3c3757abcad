import pytest
import support as s

import converters
from converters.planning.options import DECLARATIONS, Options, taken_by
from converters.planning.options.declaration import flag

COMMANDS = {
    "export": ["orbax2hf"],
    "batch": ["batch"],
    "verify": ["verify"],
    "inspect": ["inspect"],
    "draft": ["mapping", "draft"],
    "hf2orbax": ["hf2orbax"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_exactly_the_options_that_are_declared_for_it(command):
    words = s.succeed(*COMMANDS[command], "--help").stdout.split()
    assert {keyword for keyword in DECLARATIONS if flag(keyword) in words} == taken_by(command).keys()


def test_the_manifest_has_the_recorded_options_and_no_value_of_a_setting(out):
    converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG, dtype="half", set=["bos_token_id=3"], workers=1)
    assert s.read_json(out / "conversion.json")["options"] == {
        "dtype": "float16",
        "format": "safetensors",
        "max_shard_size": 5_000_000_000,
        "ema": False,
        "tp_axis": None,
        "sha256": False,
        "ignore": [],
        "set": ["bos_token_id"],
    }


def test_an_option_at_its_default_does_not_count_among_the_inputs():
    options = Options.parse({"format": "safetensors", "max_shard_size": "5GB", "tp": "2", "non_finite": "error"})
    assert options.shaping() == {"tp": 2}


@pytest.mark.parametrize(
    ("keywords", "command", "message"),
    [
        ({"step": 5}, "batch", "no option step"),
        ({"dtpye": None}, "export", "no option dtpye"),
        ({"non_finite": "warn"}, "export", "--non-finite takes notice or error"),
        ({"ignore": [3]}, "export", "`ignore` cannot be 3"),
        ({"tolerance": "low"}, "verify", "--tolerance takes a number"),
    ],
)
def test_a_wrong_keyword_is_refused(keywords, command, message):
    with pytest.raises(converters.UsageError, match=message):
        Options.parse(keywords, command)
