"""Writing a file so that it is either whole or untouched, and never over a file of another kind."""

import os
import re
import tempfile
import uuid
from pathlib import Path

from qswm_hybrid.support.errors import QSWMError

_HEAD = 4096  # bytes


def require_writable(path: str | os.PathLike[str], kind: str, opening: bytes) -> None:
    """Refuse a place that can't be written, or that holds anything but an empty file or one of this `kind`.

    Such a file's first bytes match the regular expression `opening`. Missing folders are made.
    """
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not (target.is_file() and _is_empty_or_opens(target, opening)):
            raise QSWMError(f"{path} exists and is not {kind}, so it won't be replaced. Move it, or write elsewhere.")
        if target.exists() and not os.access(target, os.W_OK):
            raise QSWMError(f"Can't write {path}: the file is read-only. Write elsewhere.")
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise QSWMError(f"Can't write {path}: {error.strerror or error}. Write elsewhere.") from None


def _is_empty_or_opens(path: Path, opening: bytes) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD)
    return not head or re.match(opening, head, re.DOTALL) is not None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write beside `path`, flush to disk, then rename over it. Missing folders are made."""
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
