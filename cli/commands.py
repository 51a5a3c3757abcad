"""Each command: one call into the library, and its result printed. Each returns the exit status.

Imports that bring in NumPy wait until a command needs them, so that --help is quick.
"""

import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import converters
from converters.planning.options import Options
from converters.support.reporting import Reporter
from converters.support.text import printable, table

if TYPE_CHECKING:
    from converters.commands.batch import StepResult


def _show(result: Any, as_json: bool, quiet: bool = False) -> int:
    if as_json:
        print(json.dumps(result.as_dict()))
    elif not quiet:
        print(result)
    return 0


def export(command: str | None, src: str, dst: str, as_json: bool, **keywords: Any) -> int:
    from converters.commands.convert import convert_as

    options = Options.parse(keywords)
    if not options.dry_run:
        # Ray prints the news of a lost worker to stdout, which is for results.
        with redirect_stdout(sys.stderr):
            report = convert_as(command, src, dst, options).report
        return _show(report, as_json, options.quiet)

    # The notices come after the plan, which would otherwise push them off the screen.
    conversion = convert_as(command, src, dst, replace(options, quiet=True))
    _show(conversion.plan or conversion.report, as_json)
    sys.stdout.flush()
    Reporter(options.quiet).notices(conversion.report.notices)
    return 0


def inspect(src: str, as_json: bool, **keywords: Any) -> int:
    return _show(converters.inspect(src, **keywords), as_json)


def list_mappings(as_json: bool, quiet: bool) -> int:
    descriptions = converters.list_mappings()
    if as_json:
        print(json.dumps(descriptions))
    else:
        print(printable("\n".join(table(descriptions.items()))))
    return 0


def show_mapping(mapping: str, resolved: bool) -> int:
    print(printable(converters.show_mapping(mapping, resolved=resolved)), end="")
    return 0


def draft(src: str, **keywords: Any) -> int:
    print(converters.draft(src, **keywords), end="")
    return 0


def verify(dst: str, as_json: bool, **keywords: Any) -> int:
    return _show(converters.verify(dst, **keywords), as_json, keywords["quiet"])


def batch(src: str, dst: str, as_json: bool, **keywords: Any) -> int:
    from tqdm import tqdm

    stdout, quiet = sys.stdout, keywords["quiet"]

    def show(result: "StepResult") -> None:
        with tqdm.external_write_mode(nolock=True):
            if result.error:
                print(printable(f"error: step {result.step}: {result.error}"), file=sys.stderr)
            if as_json:
                print(json.dumps(result.as_dict()), file=stdout, flush=True)
            elif not quiet:
                print(result, file=stdout, flush=True)

    # Ray prints the news of a lost worker to stdout, which is for results.
    with redirect_stdout(sys.stderr):
        results = converters.convert_steps(src, dst, on_result=show, **keywords)
    counts = Counter[str](result.status for result in results)
    done = "planned" if keywords["dry_run"] else "converted"
    Reporter(quiet).line(f"{counts[done]} {done}, {counts['skipped']} skipped, {counts['failed']} failed.")
    return 1 if counts["failed"] else 0


def hf2orbax(src: str, dst: str, as_json: bool, **keywords: Any) -> int:
    from converters.commands.hf2orbax import plan_and_write

    options = Options.parse(keywords, "hf2orbax")
    outcome = plan_and_write(src, dst, options)
    if options.dry_run:
        return _show(outcome.plan, as_json)
    return _show(outcome.report, as_json, options.quiet)


def push(dst: str, repo_id: str, as_json: bool, **keywords: Any) -> int:
    is_quiet = keywords["quiet"] and not keywords["dry_run"]
    return _show(converters.push(dst, repo_id, **keywords), as_json, is_quiet)
