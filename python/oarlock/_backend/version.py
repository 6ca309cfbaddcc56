"""Which Triton this is, and which build of Oarlock."""

import functools
import hashlib
import mmap
from pathlib import Path

import triton

TRITON = tuple(int(part) for part in triton.__version__.split(".")[:2])
NEWEST_KNOWN_TRITON = (3, 9)

# The header of an ELF note that holds a 20-byte GNU build id.
_BUILD_ID_NOTE = b"\4\0\0\0\x14\0\0\0\3\0\0\0GNU\0"


@functools.cache
def build_id() -> str:
    """Changes whenever the native module or the backend's Python does."""
    from .. import _native

    with open(_native.__file__, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as module:
        note = module.find(_BUILD_ID_NOTE)
        digest = hashlib.sha256(module[note : note + len(_BUILD_ID_NOTE) + 20] if note >= 0 else module)
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
