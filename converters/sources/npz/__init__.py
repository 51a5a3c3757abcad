"""NumPy's .npz files, alone or numbered in a folder."""

import re

from converters.sources import files, zips
from converters.sources.base import Run
from converters.sources.npz.arrays import MEMBER_SUFFIX, read_npz
from converters.storage import Location

_IN_A_RUN = re.compile(r".+\.npz(-[0-9]+)?")


class Npz:
    command = "export"
    generic_mapping = "flax"

    def find(self, location: Location) -> Run | None:
        if location.file():
            is_npz = (zips.first_name(location) or "").endswith(MEMBER_SUFFIX)
            return files.single_step(location, read_npz) if is_npz else None
        return files.numbered_steps(location, filter(_IN_A_RUN.fullmatch, location.entries()), read_npz)
