"""Fills and reads the emulators' buckets."""

import support as s

from converters.output.work_folder import files_under
from converters.storage import locate

LLAMA = ["--config", s.LLAMA_CONFIG, "--max-shard-size=30kB"]


def upload(folder, url):
    for name, data in s.contents(folder).items():
        file = locate(url) / name
        file.client.put(file.key, data)
    return url


def download(url):
    folder = locate(url)
    return {name: (folder / name).read() for name in files_under(folder)}


def is_write(method, path):
    return method in ("PUT", "POST")
