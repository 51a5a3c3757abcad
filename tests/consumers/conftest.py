"""These tests run llama.cpp and vLLM. `make test-consumers` installs both and says where they are."""

import os
from pathlib import Path

import pytest


def installed(variable):
    folder = os.environ.get(variable)
    if not folder or not Path(folder).is_dir():
        pytest.fail(f"{variable} names no folder. Run `make test-consumers`.", pytrace=False)
    return Path(folder)


@pytest.fixture(scope="session")
def llama_cpp_bin():
    """The folder of llama-cli, llama-results and llama-tokenize."""
    return installed("LLAMA_CPP_BIN")


@pytest.fixture(scope="session")
def vllm_site():
    """The folder of the packages in vllm-requirements.txt."""
    return installed("VLLM_SITE")
