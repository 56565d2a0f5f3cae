"""Hashes of the code that a run's scores depend on."""

import hashlib
import inspect
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import ModuleType

import qswm_hybrid

_LIBRARIES = ("torch", "numpy", "scipy", "gymnasium", "pennylane", "qiskit", "qiskit-aer")
_PACKAGE = Path(qswm_hybrid.__file__).parent


def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _package_digest() -> str:
    files = sorted((path.relative_to(_PACKAGE).as_posix(), _file_digest(path)) for path in _PACKAGE.rglob("*.py"))
    return hashlib.sha256(repr(files).encode()).hexdigest()


# Taken on import, so that a file edited later is not mistaken for the code that is running.
PACKAGE_DIGEST = _package_digest()


@cache
def library_versions() -> dict[str, str]:
    """The versions of the installed libraries that compute scores."""
    versions = {}
    for name in _LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    return versions


@cache
def class_digest(value: type) -> list[str]:
    """A class's name, and hashes of the modules of it and its bases, and of the user's modules that those import."""
    if "<locals>" in value.__qualname__:
        raise TypeError("A class made in a function may depend on that function's variables.")
    inspect.getsource(value)  # raises for a class that is not written out in its module
    bases = [base for base in value.__mro__ if base.__module__.split(".")[0] not in ("builtins", "torch")]
    files = {Path(inspect.getfile(base)) for base in bases}
    waiting = [sys.modules[base.__module__] for base in bases]
    while waiting:
        for imported in list(vars(waiting.pop()).values()):
            module = imported if isinstance(imported, ModuleType) else inspect.getmodule(imported)
            if module is not None and (file := _users_file(module)) and file not in files:
                files.add(file)
                waiting.append(module)
    return [value.__qualname__, *sorted(map(_file_digest, files))]


def _users_file(module: ModuleType) -> Path | None:
    """The module's source, unless it is part of Python, of an installed library or of this package."""
    name = vars(module).get("__file__")
    if name is None or module.__name__.split(".")[0] in (*sys.stdlib_module_names, qswm_hybrid.__name__):
        return None
    file = Path(name)
    return file if file.is_file() and not {"site-packages", "dist-packages"} & set(file.parts) else None
