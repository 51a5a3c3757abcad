"""Runs each page's sh and python examples in order, and loads its mappings. Console blocks need outside services."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import support as s

import converters
from converters.mapping.language import catalog
from converters.support import limits

PAGES = [s.ROOT / "README.md", *sorted((s.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.M | re.S)
RUNNERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    (tmp_path / "examples").symlink_to(s.ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in BLOCK.findall(text):
        if language == "yaml":
            converters.plan(
                s.LLAMA_RUN, config=s.LLAMA_CONFIG, mapping=s.write(tmp_path / "mine.yaml", textwrap.dedent(code))
            )
        elif language in RUNNERS:
            command = [*RUNNERS[language], textwrap.dedent(code)]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower()


def test_every_option_mapping_and_limit_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    helps = "".join(s.succeed(command, "--help").stdout for command in ("orbax2hf", "batch", "verify", "hf2orbax"))
    keys = s.read_json(s.ROOT / "configs/mapping.schema.json")["properties"].keys() - {"rules"}
    wanted = {*re.findall(r"--[a-z0-9-]+", helps), *(f"`{name}`" for name in [*catalog.names(), *keys])} - {"--help"}
    wanted |= {f"{limit:,}" for limit in (limits.ARRAYS, limits.CHUNKS_PER_ARRAY, limits.NAME_LENGTH, limits.NESTING)}
    assert not [word for word in wanted if word not in text]
