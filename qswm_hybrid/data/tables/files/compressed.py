"""The bytes of a file that may be compressed, up to a limit on how far it expands."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from qswm_hybrid.data.tables.files.grid import TOO_LARGE
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

MAX_RATIO = 100
ALWAYS_ALLOWED = 64 * 2**20  # bytes
_COPIES = 6  # the bytes, their text, the cells and their values
_BLOCK = 2**24


def require_modest(path: Path, size: int) -> None:
    """Refuse a file that holds `size` bytes once it is unpacked, if that is past the limit or the
    memory.
    """
    if size > max(ALWAYS_ALLOWED, MAX_RATIO * path.stat().st_size):
        raise QSWMError(
            f"The file expands to more than {ALWAYS_ALLOWED // 2**20} MiB and {MAX_RATIO} times "
            "its size, which is the limit. If it is meant to, save it without compression."
        )
    require_memory(_COPIES * size, "This table", TOO_LARGE)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not name.startswith("__MACOSX")
        ]
        if len(names) != 1:
            raise QSWMError(
                f"The archive holds {len(names)} files ({', '.join(names[:10])}). Unpack the one "
                "to read."
            )
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def read_bytes(path: Path) -> bytes:
    """The contents of a file, unpacked if its name ends in .gz, .bz2, .xz or .zip."""
    require_modest(path, path.stat().st_size)
    if path.suffix.lower() not in _OPENERS:
        return path.read_bytes()
    blocks = []
    try:
        with _OPENERS[path.suffix.lower()](path) as file:
            while block := file.read(_BLOCK):
                blocks.append(block)
                require_modest(path, sum(map(len, blocks)))
    except (
        EOFError,
        RuntimeError,
        gzip.BadGzipFile,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise QSWMError(f"The file can't be unpacked ({error}).") from None
    return b"".join(blocks)
