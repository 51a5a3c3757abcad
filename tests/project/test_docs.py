"""Runs each page's examples in order, and compares what they give with what it shows.

Console blocks need outside services, and Keras is not installed, so neither kind of block is run.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
import support as s

import converters
from converters.mapping.language import catalog
from converters.support import limits

PAGES = [s.ROOT / "README.md", *sorted((s.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w[\w ]*)\n(.*?)^ *```", re.M | re.S)
RUNNERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}


def name_of(page):
    return str(page.relative_to(s.ROOT))


def listed(block):
    """The shapes by name in a block of lines like `blocks.{0..3}.weight  [4, 2]`."""
    shapes = {}
    for name, shape in re.findall(r"^(\S+) +(\[.*\])$", block, re.M):
        span = re.search(r"\{(\d+)\.\.(\d+)\}", name)
        names = [name.replace(span[0], str(n)) for n in range(int(span[1]), int(span[2]) + 1)] if span else [name]
        shapes |= dict.fromkeys(names, tuple(json.loads(shape)))
    return shapes


def check_recipe(stored, mapping, exported, folder):
    """A block that starts with dots adds to the example Llama."""
    arrays = {name: s.normal(*shape) for name, shape in listed(stored).items()}
    is_llama = stored.startswith("...")
    if is_llama:
        arrays |= {name: values for name, values in s.llama_arrays().items() if f"without {name}" not in stored}
    config = s.LLAMA_CONFIG if is_llama else None
    tensors = s.exported(s.save(folder / "ckpt", arrays), folder / "out", mapping=mapping, config=config)
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    assert listed(exported).items() <= shapes.items() if is_llama else listed(exported) == shapes


def check_output(shown, printed):
    """Each line that a page shows was printed. Three dots stand for any text."""
    for line in shown.splitlines():
        assert re.search(".*".join(map(re.escape, line.split("..."))), printed), f"{line}\nis not in\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_run_and_give_what_the_page_shows(page, tmp_path):
    (tmp_path / "examples").symlink_to(s.ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = stored = mapping = None
    for number, (kind, indented) in enumerate(BLOCK.findall(page.read_text(encoding="utf-8"))):
        code = textwrap.dedent(indented)
        if kind in RUNNERS:
            done = subprocess.run([*RUNNERS[kind], code], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed = done.stdout + done.stderr
        elif kind == "python twin":
            s.write(tmp_path / "twin.py", code)
        elif kind == "text output":
            check_output(code, printed)
        elif kind == "text stored":
            stored = code
        elif kind == "yaml":
            mapping = s.write(tmp_path / "mine.yaml", code)
            if stored is None:
                converters.plan(s.LLAMA_RUN, config=s.LLAMA_CONFIG, mapping=mapping)
        elif kind == "text exported":
            check_recipe(stored, mapping, code, tmp_path / f"recipe-{number}")
            stored = None


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_option_mapping_and_limit_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    helps = "".join(
        s.succeed(command, "--help").stdout for command in ("orbax2hf", "batch", "verify", "hf2orbax", "push")
    )
    keys = s.read_json(s.ROOT / "configs/mapping.schema.json")["properties"].keys() - {"rules"}
    wanted = {*re.findall(r"--[a-z0-9-]+", helps), *(f"`{name}`" for name in [*catalog.names(), *keys])} - {"--help"}
    wanted |= {f"{limit:,}" for limit in (limits.ARRAYS, limits.CHUNKS_PER_ARRAY, limits.NAME_LENGTH, limits.NESTING)}
    assert not [word for word in wanted if word not in text]


def test_every_page_and_extra_is_listed():
    index = (s.ROOT / "docs/README.md").read_text(encoding="utf-8")
    assert not [page.name for page in PAGES if page.name != "README.md" and f"({page.name})" not in index]
    extras = tomllib.loads((s.ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys() - {"dev"}
    assert set(re.findall(r"^\| `(\w+)` \|", (s.ROOT / "docs/install.md").read_text(encoding="utf-8"), re.M)) == extras
