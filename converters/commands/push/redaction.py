"""Keeps credentials out of all that the Hub's client says: its errors, its log and its warnings."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_HIDDEN = "***"
# Up to the last @, since a password may hold one.
_USER_IN_URL = re.compile(r"(?<=://)[^\s/]*@")
# The query of an upload's URL is its signature.
_QUERY_IN_URL = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")
_TOKEN = re.compile(r"(?<=Bearer )\S+|(?<=Basic )[\w+/=]{12,}|\bhf_[A-Za-z0-9]{30,}|\bhf_(oauth|jwt)_[\w.-]+")


class Redactor:
    def __init__(self, token: str | None, endpoint: str) -> None:
        user = endpoint.split("://", 1)[-1].rpartition("@")[0]
        password = user.partition(":")[2]
        self._secrets = [secret for secret in (token, user, password) if secret]

    def __call__(self, text: str) -> str:
        text = _USER_IN_URL.sub("", text)
        text = _QUERY_IN_URL.sub(r"\1", text)
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return _TOKEN.sub(_HIDDEN, text)


class _Relay(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage())


@contextmanager
def relaying(say: Callable[[str], None]) -> Iterator[None]:
    """Gives `say` what the client would print itself, such as the whole URL of each request that it retries."""
    logger = logging.getLogger("huggingface_hub")
    handlers, propagates = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [_Relay(say)], False
    try:
        with warnings.catch_warnings():
            # These are for the client's own developers.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.showwarning = lambda message, *_, **__: say(str(message))
            yield
    finally:
        logger.handlers, logger.propagate = handlers, propagates
