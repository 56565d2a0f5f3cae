"""Sending a run to another process, so that it computes there what it would compute here.

A worker that imported the user's modules would get them as their files have them, without any value
that was set since. So the user's functions, classes and modules travel by value.
"""

import dis
import io
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import torch

from qswm_hybrid.benchmark.running.runs import Result, Run, Task, execute
from qswm_hybrid.benchmark.running.store import code_versions
from qswm_hybrid.support.errors import QSWMError

_OF_THE_IMPORT = ("__builtins__", "__loader__", "__spec__")
_ONE_AT_A_TIME = threading.Lock()  # a process has one table of modules, and one default dtype
_CACHED = type(lru_cache(len))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _is_users(module: object) -> bool:
    """Whether this module has a source file outside Python, the installed libraries and qswm."""
    if not isinstance(module, ModuleType) or not (file := vars(module).get("__file__")):
        return False
    if module.__name__.partition(".")[0] in (*sys.stdlib_module_names, "qswm_hybrid"):
        return False
    return file.endswith(".py") and not {"site-packages", "dist-packages"} & set(Path(file).parts)


class _Pickler(cloudpickle.Pickler):
    """Pickles `modules` by value. `imported` has those that pickled functions import later."""

    def __init__(self, file: io.BytesIO, modules: dict[str, ModuleType]) -> None:
        super().__init__(file)
        self.modules = modules
        self.imported: dict[str, ModuleType] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self._note_imports(value)
        if type(value) is _CACHED and value.__module__ in self.modules:  # else it goes by name
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType) and value in self.modules.values():
            state = {key: each for key, each in vars(value).items() if key not in _OF_THE_IMPORT}
            return ModuleType, (value.__name__,), state  # state may be circular, and arguments not
        return super().reducer_override(value)

    def _note_imports(self, code: CodeType) -> None:
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                wanted = instruction.argval.partition(".")[0]
                for name, module in self.modules.items():
                    # A relative import names a module without its package, or names none.
                    if wanted in name.split(".") or (not wanted and module.__package__):
                        self.imported[name] = module


def pack(value: Any) -> bytes:
    """Pickle `value`, and then the user's modules that its functions import as they run."""
    modules = {name: module for name, module in sys.modules.copy().items() if _is_users(module)}
    registered = cloudpickle.list_registry_pickle_by_value()
    unregistered = modules.keys() - registered
    added = {module for module in modules.values() if module.__name__ in unregistered}
    pickler = _Pickler(file := io.BytesIO(), modules)
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(value)
        sent = None
        while sent != pickler.imported:  # a module's own functions may import further ones
            pickler.dump(sent := dict(pickler.imported))
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


@contextmanager
def unpacked(packed: bytes) -> Iterator[Any]:
    """Give the value that was packed. Meanwhile, an import finds the modules that came with it."""
    unpickler = pickle.Unpickler(file := io.BytesIO(packed))
    value, modules = unpickler.load(), unpickler.load()
    while file.tell() < len(packed):
        modules = unpickler.load()
    former = {name: sys.modules[name] for name in modules.keys() & sys.modules.keys()}
    sys.modules.update(modules)
    try:
        yield value
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(former)


def _unsendable(part: str, error: BaseException) -> QSWMError:
    return QSWMError(
        f"{part} can't be sent to a worker process: {error!r}. Define it in the script or in a "
        "module that can be imported, and let it and the modules that it names hold no open file "
        "or lock. Or pass workers=1."
    )


def packed_parts(runs: Sequence[Run]) -> dict[str, bytes]:
    """The settings that are a user's objects, as a worker is sent them, by what to call each."""
    parts = {
        f"The {key} of {run.model.name}": value
        for run in runs
        for key, value in (run.model.settings | run.model.training).items()
        if not isinstance(value, str | int | float | None)
    }
    for part, value in parts.items():
        try:
            parts[part] = pack(value)
        except Exception as error:  # pickling runs the user's code, which may raise anything
            raise _unsendable(part, error) from error
    return parts


def require_unpackable(parts: dict[str, bytes]) -> None:
    """In a worker, refuse any of the `packed_parts` that can't be unpacked there."""
    for part, packed in parts.items():
        try:
            pickle.loads(packed)
        except Exception as error:  # noqa: BLE001  unpickling runs the user's code too
            raise _unsendable(part, error) from None


def pack_run(run: Run) -> bytes:
    """Pack all of a run but its task, which holds none of a user's code."""
    return pack((code_versions(), torch.get_default_dtype(), run.model, run.seed, run.protocol))


def execute_packed(task: Task, packed: bytes) -> list[Result]:
    """Do a run in a worker. Its key names the caller's code, so other code is refused."""
    with _ONE_AT_A_TIME, unpacked(packed) as (code, dtype, *rest):
        for name, version in code_versions().items():
            if code.get(name, version) != version:
                raise QSWMError(
                    f"A worker has other code: {name} {version}, "
                    f"where this process has {code[name]}. "
                    "Install the same for both, and start both again."
                )
        former = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            return execute(Run(task, *rest))
        finally:
            torch.set_default_dtype(former)
