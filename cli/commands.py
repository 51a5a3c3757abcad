"""Each command: one call into the library, and its result printed. Imports wait until a command needs them."""

import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import Any

from converters.support.reporting import Reporter
from converters.support.text import printable, table


def _show(result: Any, as_json: bool, quiet: bool = False) -> int:
    if as_json:
        print(json.dumps(result.as_dict()))
    elif not quiet:
        print(result)
    return 0


def export(command: str, src: str, dst: str, as_json: bool, **options: Any) -> int:
    from converters.commands.api import convert_as

    plan, report = convert_as(command, src, dst, options)  # type: ignore[arg-type]
    return _show(plan, as_json) if options["dry_run"] else _show(report, as_json, options["quiet"])


def inspect(src: str, step: str | None, item: str | None, as_json: bool, quiet: bool) -> int:
    from converters.commands import inspect as inspection

    result, reporter = inspection.inspect(src, step, item), Reporter(quiet)
    for notice in result.notices:
        reporter.notice(notice)
    return _show(result, as_json)


def list_mappings(as_json: bool, quiet: bool) -> int:
    from converters.mapping.language import catalog

    descriptions = {name: catalog.load(name).description for name in catalog.names()}
    print(json.dumps(descriptions) if as_json else printable("\n".join(table(descriptions.items()))))
    return 0


def show_mapping(name: str) -> int:
    from converters.mapping.language import catalog

    print(printable(catalog.text(name)), end="")
    return 0


def draft_mapping(src: str, step: str | None, item: str | None, ignore: list[str] | None) -> int:
    from converters.commands import inspect as inspection

    print(inspection.draft_mapping(src, step, item, ignore or ()), end="")
    return 0


def verify(dst: str, as_json: bool, **options: Any) -> int:
    from converters.commands import verify

    return _show(verify.verify(dst, **options), as_json, options["quiet"])


def batch(src: str, dst: str, as_json: bool, **options: Any) -> int:
    from tqdm import tqdm

    from converters.commands.batch import StepResult, convert_steps

    stdout = sys.stdout

    def show(result: StepResult) -> None:
        with tqdm.external_write_mode(nolock=True):
            if result.error:
                print(printable(f"error: step {result.step}: {result.error}"), file=sys.stderr)
            if as_json or not options["quiet"]:
                print(json.dumps(result.as_dict()) if as_json else result, file=stdout, flush=True)

    # Ray prints the news of a lost worker to stdout, which is for results.
    with redirect_stdout(sys.stderr):
        statuses = Counter[str](result.status for result in convert_steps(src, dst, on_result=show, **options))
    order = ("planned" if options["dry_run"] else "converted", "skipped", "failed")
    Reporter(options["quiet"]).line(", ".join(f"{statuses[status]} {status}" for status in order) + ".")
    return 1 if statuses["failed"] else 0


def hf2orbax(src: str, dst: str, as_json: bool, **options: Any) -> int:
    from converters.commands import hf2orbax

    return _show(hf2orbax.hf2orbax(src, dst, **options), as_json, options["quiet"])
