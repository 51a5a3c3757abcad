"""What a config is wanted for, which decides how much of it is checked."""

from enum import Enum, auto


class Purpose(Enum):
    # config.json will be written, so everything is checked.
    EXPORT = auto()
    # An export that exists is planned again. It may be older than a check, so only what the tensors need is checked.
    REPLAN = auto()
    # An adapter, for which the user gave no config. None is written, so only what the tensors need must be known.
    ADAPTER = auto()
    # A published model goes back to Orbax. Its config is right for it, and none is written.
    HF2ORBAX = auto()

    @property
    def needs_whole_config(self) -> bool:
        """Whether a value that is missing is a problem, even if no tensor depends on it."""
        return self is not Purpose.ADAPTER

    @property
    def checks_settings(self) -> bool:
        """Whether the values are new. Those of an export that exists were accepted when it was made."""
        return self is not Purpose.REPLAN
