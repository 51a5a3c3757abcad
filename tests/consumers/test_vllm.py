import subprocess
import sys
from pathlib import Path

import support as s

import converters


def test_vllm_builds_the_same_ranks(vllm_site, tmp_path):
    converters.convert(s.LLAMA_RUN, tmp_path / "whole", config=s.LLAMA_CONFIG)
    converters.convert(s.LLAMA_RUN, tmp_path / "split", config=s.LLAMA_CONFIG, tp=2, tp_layout="vllm")
    check = Path(__file__).with_name("vllm_check.py")
    subprocess.run([sys.executable, check, tmp_path / "whole", tmp_path / "split"], check=True)
