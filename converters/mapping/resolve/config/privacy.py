"""Recognises what must not be published in a config: secrets, and the places where a run kept its files."""

import re
from typing import Any

# These are matched against names in snake_case.
_SECRET_NAME = re.compile(
    r"(^|_)(secrets?|password|passwd|passphrase|credentials?|authorization|apikey"
    r"|(api|access|account|auth|hf|hub|license|private|secret|ssh|wandb)_key(_id)?)$"
)
_TOKEN_NAME = re.compile(r"(^|_)token$")
_VOCABULARY_TOKEN_NAME = re.compile(
    r"(^|_)([be]o[a-z]|pad|padding|unk|sep|cls|mask|blank|start|end|stop|image|video|audio|special|delimiter)_token$"
)
# A token such as <think> or [MASK].
_VOCABULARY_TOKEN = re.compile(r"<.*>|\[.*\]")
# A Hugging Face or GitHub token, or a URL with a password.
_SECRET_TEXT = re.compile(r"(hf|gh[opsu])_[A-Za-z0-9]{30}|\w+://[^/@:\s]*:[^/@\s]+@")
_PLACE = re.compile(r"(gs|gcs|s3a?|az|abfss?|wasbs?|hdfs|oss|r2|file)://|~?/[\w.]|[A-Za-z]:\\")


def is_secret(name: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, str) and _SECRET_TEXT.match(value):
        return True
    name = _in_snake_case(name)
    if _SECRET_NAME.search(name):
        return True
    if not isinstance(value, str) or not _TOKEN_NAME.search(name):
        return False
    return not (_VOCABULARY_TOKEN_NAME.search(name) or _VOCABULARY_TOKEN.fullmatch(value))


def is_place(value: Any) -> bool:
    """Whether a value is a bucket's URL or an absolute path, or a list with one."""
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, str) and _PLACE.match(item) for item in items)


def remove_nested(value: Any, path: str, places_too: bool) -> list[str]:
    """Deletes the private entries at any depth inside a value, and gives their dotted names."""
    removed = []
    if isinstance(value, list):
        for item in value:
            removed += remove_nested(item, path, places_too)
    elif isinstance(value, dict):
        for name, item in list(value.items()):
            if is_secret(str(name), item) or (places_too and is_place(item)):
                del value[name]
                removed.append(f"{path}.{name}")
            else:
                removed += remove_nested(item, f"{path}.{name}", places_too)
    return removed


def _in_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()
