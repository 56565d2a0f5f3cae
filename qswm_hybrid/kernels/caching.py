"""Keeping the compiled entry points on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


@cache
def _sources() -> str:
    """numba watches only the file of the function that it caches, and an entry point takes in many."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class _Cache(FunctionCache):
    """A cache that is keyed by all the kernels' sources."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), _sources())


def entry_point(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` at its first call with each precision, without the interpreter's lock."""
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _Cache(function)
    return compiled
