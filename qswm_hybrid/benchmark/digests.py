"""Hashes of the code that a run's scores depend on."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

import qswm_hybrid
from qswm_hybrid.circuits.observables import pauli_sentence

_LIBRARIES = ("torch", "numpy", "scipy", "gymnasium", "pennylane", "qiskit", "qiskit-aer")
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice, np.generic, torch.dtype)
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
    return [value.__qualname__, *_source_digests([sys.modules[base.__module__] for base in bases])]


def _source_digests(modules: list[ModuleType]) -> list[str]:
    """Of these modules, and of the user's modules that they import."""
    files = {Path(inspect.getfile(module)) for module in modules}
    waiting = list(modules)
    while waiting:
        for imported in list(vars(waiting.pop()).values()):
            module = imported if isinstance(imported, ModuleType) else inspect.getmodule(imported)
            if module is not None and (file := users_file(module)) and file not in files:
                files.add(file)
                waiting.append(module)
    return sorted(map(_file_digest, files))


def part_digest(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A user's function or observable in JSON's types: its code, and every value that the code names.

    It reads no source, so it serves in a notebook. It raises `TypeError` at anything that it can't see all of.
    """
    if isinstance(value, _PLAIN):
        return repr(value)
    if id(value) in within:
        return f"the one {within[::-1].index(id(value))} further out"
    kind = value if isinstance(value, type) else type(value)
    return [kind.__qualname__, *(part_digest(each, (*within, id(value))) for each in _contents(value))]


def _contents(value: Any) -> Iterator[Any]:
    """What makes `value` what it is."""
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(part_digest(each)) for each in value)
    elif isinstance(value, torch.Tensor | np.ndarray):
        array = value.numpy(force=True) if isinstance(value, torch.Tensor) else value
        content = hashlib.sha256(array.tobytes()).hexdigest()
        yield from (str(array.dtype), array.shape, content, getattr(value, "requires_grad", None))
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod | property):
        yield value.fget if isinstance(value, property) else value.__func__
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable)
    elif isinstance(value, ModuleType):
        yield _source_digests([value]) if users_file(value) else _library_name(value.__name__, "")
    elif isinstance(value, type | FunctionType | BuiltinFunctionType):
        yield from _definition(value)
    elif isinstance(value, torch.nn.Module) or _is_users(type(value).__module__):
        yield from (type(value), vars(value))
    elif type(value).__module__.startswith("pennylane"):
        yield sorted((sorted(word.items()), scale) for word, scale in _as_observable(value).items())
    else:
        raise TypeError(f"A {type(value).__name__} can't be told from another.")


def _as_observable(value: Any) -> dict[Any, float]:
    try:
        return pauli_sentence(value)
    except ValueError as error:
        raise TypeError(str(error)) from None


def _definition(value: Any) -> Iterator[Any]:
    """A library's classes and functions go by name. One that a function made may hold that function's variables."""
    if not _is_users(value.__module__ or "builtins") and "<locals>" not in value.__qualname__:
        yield _library_name(value.__module__ or "builtins", value.__qualname__)
        yield getattr(value, "__wrapped__", None)
    elif isinstance(value, type):
        yield value.__bases__
        yield {
            name: each for name, each in vars(value).items() if callable(each) or not name.startswith(("__", "_abc"))
        }
    else:
        named = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        closed = [cell.cell_contents for cell in value.__closure__ or ()]
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__, closed, named)
        # A module that is imported within the function is among none of its globals.
        names = list(_names(value.__code__))
        imported = [module for name in names if (module := sys.modules.get(name)) and users_file(module)]
        yield imported
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        yield list(_attributes([*named.values(), *closed, *defaults, *imported], names))


def _attributes(values: list[Any], names: list[str]) -> Iterator[Any]:
    """What the user's modules among `values` hold under these names. It may have been set since they were read."""
    seen = set()
    while values:
        module = values.pop()
        if isinstance(module, ModuleType) and module not in seen and users_file(module):
            seen.add(module)
            held = {name: vars(module)[name] for name in names if name in vars(module)}
            values.extend(held.values())
            yield held


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _library_name(module: str, name: str) -> str:
    package = sys.modules.get(module.split(".")[0])
    return f"{module}.{name} {getattr(package, '__version__', '')}"


def _is_users(name: str) -> bool:
    """Whether the module of this name is a script, a notebook or one of the user's files."""
    return name == "__main__" or name not in sys.modules or users_file(sys.modules[name]) is not None


def users_file(module: ModuleType) -> Path | None:
    """The module's source, unless it is part of Python, of an installed library or of this package."""
    name = vars(module).get("__file__")
    if name is None or module.__name__.split(".")[0] in (*sys.stdlib_module_names, qswm_hybrid.__name__):
        return None
    file = Path(name)
    return file if file.is_file() and not {"site-packages", "dist-packages"} & set(file.parts) else None
