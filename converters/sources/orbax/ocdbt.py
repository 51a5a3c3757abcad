"""Decodes an OCDBT index with `tensorstore.ocdbt.dump`, the only call that tells where each value lies.

tensorstore does not promise that call's output. A cap on its version would clash with the JAX and Orbax that users
have installed, so the call is tried on a tiny index of known content before any real one is read.
"""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import unquote

from converters.errors import UsageError

MANIFEST = "manifest.ocdbt"
_KNOWN_GOOD_VERSION = "0.1.87"

# A small value lies in the index, as bytes. A large one is given by a reference, as text.
KeyAndValue = tuple[str, bytes | str]


class Place(NamedTuple):
    # Relative to the manifest's folder.
    file: str
    offset: int
    size: int


def place(reference: str) -> Place:
    _, base, relative, offset, size = reference.split(":")
    return Place(unquote(base + relative), int(offset), int(size))


def entries(manifest: bytes, read: Callable[[str], bytes]) -> Iterator[KeyAndValue]:
    """Walks the latest version of the index. `read` gives the bytes that a reference points to."""
    root = _dump(MANIFEST, manifest, None)["versions"][-1]["root"]
    pending = [(b"", root["location"])] if "location" in root else []
    seen = set()
    while pending:
        prefix, reference = pending.pop()
        if reference in seen:
            raise ValueError("the index has a loop")
        seen.add(reference)
        node = _decode_node(reference, read(reference))
        for entry in node["entries"]:
            if node["height"]:
                pending.append((prefix + entry["subtree_common_prefix"], entry["location"]))
            else:
                value = entry["inline_value"] if "inline_value" in entry else entry["indirect_value"]
                yield (prefix + entry["key"]).decode(), value


def _decode_node(reference: str, data: bytes) -> Any:
    """The node keeps its base path, because the references in it are relative to that."""
    kind, base = reference.split(":")[:2]
    return _dump(unquote(base) + "node", data, f"{kind}:{base}:node:0:{len(data)}")


def _dump(key: str, data: bytes, reference: str | None) -> Any:
    import tensorstore

    memory = tensorstore.KvStore.open("memory://").result()
    memory[key] = data
    return tensorstore.ocdbt.dump(memory, reference).result()


@cache
def require_known_decoder() -> None:
    """Refuses a tensorstore that describes indexes in another way, which would pass for a damaged checkpoint."""
    try:
        _decode_a_known_index()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"tensorstore {version('tensorstore')} describes OCDBT indexes in a way that this release cannot read. "
            f"Upgrade ckpt-convert, or run `pip install tensorstore=={_KNOWN_GOOD_VERSION}`."
        ) from error


def _decode_a_known_index() -> None:
    import tensorstore

    # The limits give inner nodes, inline values and referenced values.
    written = {f"array/{number}": b"x" * number for number in range(1, 9)}
    config = {"max_decoded_node_bytes": 64, "max_inline_value_bytes": 4}
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": "memory://", "config": config}).result()
    with tensorstore.Transaction(atomic=True) as transaction:
        for key, value in written.items():
            store.with_transaction(transaction)[key] = value
    files: Any = store.base

    def read(reference: str) -> bytes:
        file, offset, size = place(reference)
        return bytes(files[file][offset : offset + size])

    listed = entries(files[MANIFEST], read)
    if {key: read(value) if isinstance(value, str) else value for key, value in listed} != written:
        raise ValueError("the index reads back differently")
