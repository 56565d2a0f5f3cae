"""Refusing a size before it is allocated."""

import psutil

from qswm_hybrid.errors import QSWMError


def require_memory(size: float, purpose: str, remedy: str) -> None:
    """Raise unless `size` bytes fit in this machine's memory."""
    total = psutil.virtual_memory().total
    if size > total:
        raise QSWMError(
            f"{purpose} needs about {size / 2**30:.3g} GiB of memory, and this machine has {total / 2**30:.3g} GiB. "
            f"{remedy}"
        )
