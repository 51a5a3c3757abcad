"""What the Hub takes. It would refuse only after the upload."""

from collections import Counter
from collections.abc import Iterable, Mapping

from converters.errors import OutputError
from converters.output import names
from converters.support.text import size_text, some_names

FILE_BYTES = 500_000_000_000
FILES_PER_COMMIT = 25_000
ENTRIES_PER_FOLDER = 10_000
# A larger file can only be downloaded through Xet.
PLAIN_DOWNLOAD_BYTES = 50_000_000_000
# With more, the commit's request may time out.
ADVISED_FILES = 100


def require_within(sizes: Mapping[str, int], staying: Iterable[str]) -> None:
    """Refuses files that one commit cannot add to those that stay in the repository."""
    too_large = _larger_than(FILE_BYTES, sizes)
    if too_large:
        raise OutputError(
            f"The Hub takes no file over {size_text(FILE_BYTES)}: {too_large}. "
            "Export again with a smaller --max-shard-size."
        )
    files = {*sizes, *staying}
    entries_by_folder = Counter(name.rpartition("/")[0] for name in files | names.subfolders(files))
    if len(sizes) > FILES_PER_COMMIT or max(entries_by_folder.values()) > ENTRIES_PER_FOLDER:
        raise OutputError(
            f"The Hub takes {FILES_PER_COMMIT:,} files in a commit and {ENTRIES_PER_FOLDER:,} in a folder, and the "
            f"repository would hold {len(files):,}. Export again with a larger --max-shard-size."
        )


def notices(sizes: Mapping[str, int]) -> list[str]:
    found = []
    large = _larger_than(PLAIN_DOWNLOAD_BYTES, sizes)
    if large:
        found.append(f"Only clients with Xet can download a file over {size_text(PLAIN_DOWNLOAD_BYTES)}: {large}.")
    if len(sizes) > ADVISED_FILES:
        found.append(
            f"A commit of over {ADVISED_FILES} files may time out, and this one has {len(sizes):,}. "
            "A larger --max-shard-size gives fewer."
        )
    return found


def _larger_than(limit: int, sizes: Mapping[str, int]) -> str:
    return some_names(name for name, size in sizes.items() if size > limit)
