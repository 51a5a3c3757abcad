"""Checks an export, and says exactly what that proved."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converters.commands.verify.files import check_files
from converters.commands.verify.logits import compare_logits, is_adapter
from converters.commands.verify.source import compare_with_source
from converters.engine import non_finite
from converters.engine.memory_limit import MemoryLimit
from converters.errors import UsageError
from converters.output import manifest, room
from converters.planning.locating import locate_source
from converters.planning.options import Options
from converters.storage import PathLike, locate
from converters.support.reporting import Reporter
from converters.support.text import printable


@dataclass(frozen=True)
class Verification:
    """What converters.verify returns."""

    proved: tuple[str, ...]
    not_checked: tuple[str, ...]
    # The names of the tensors that hold NaN or infinity.
    non_finite: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return {key: list(value) for key, value in vars(self).items()}

    def __str__(self) -> str:
        lines = [f"Proved: {text}" for text in self.proved]
        lines += [f"Not checked: {text}" for text in self.not_checked]
        lines += [f"Note: {text}" for text in self.notices]
        return printable("\n".join(lines))


def verify(dst: PathLike, **keywords: Any) -> Verification:
    """Checks an export against its manifest, and against `source` and `logits` if given. Raises VerificationError."""
    options = Options.parse(keywords, "verify")
    source, logits = options.source, options.logits
    if options.tolerance is not None and (logits is None or not options.tolerance >= 0):
        raise UsageError("--tolerance takes a number from 0 up, and needs --logits.")
    memory_limit = MemoryLimit(options.max_memory, options.workers)
    reporter = Reporter(options.quiet)
    folder = locate(dst)
    with memory_limit.planning():
        export = manifest.read(folder)
    if options.base and source is None and not is_adapter(export):
        raise UsageError("--base needs --source SRC, except for the logits of an adapter.")
    if logits is not None and export.is_gguf:
        raise UsageError(
            "--logits runs a model in transformers, which says nothing of how llama.cpp runs GGUF. "
            "Check the logits of a safetensors export of the same step, and this export with --source."
        )

    scratch = room.scratch_folder(options.scratch, folder) or Path(tempfile.gettempdir())
    room.create_scratch(scratch)

    checked = check_files(folder, export, reporter)
    proved = list(checked.proved)
    not_checked = []
    if source is None:
        not_checked.append("that the tensors are those of the source (--source SRC).")
    else:
        location = locate_source(source)
        # An adapter that was made without a base needs one for its logits alone.
        base = None if is_adapter(export) and not export.origin.base else options.base
        proved.append(compare_with_source(folder, export, location, base, memory_limit, scratch, reporter))
    if export.is_gguf:
        not_checked.append("that llama.cpp computes what the training code does.")
    elif logits is None:
        not_checked.append("that the model computes what the training code does (--logits FILE.npz).")
    else:
        proved.append(compare_logits(folder, export, options, checked.non_finite, scratch))
    notices = (non_finite.notice(checked.non_finite),) if checked.non_finite else ()
    return Verification(tuple(proved), tuple(not_checked), tuple(checked.non_finite), notices)
