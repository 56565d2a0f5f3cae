"""An experiment's folder: its results, its report, and the finished runs that it resumes from."""

import hashlib
import json
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qswm_hybrid.benchmark.results import COLUMNS
from qswm_hybrid.benchmark.running.runs import Result, Run
from qswm_hybrid.benchmark.running.specs import PLACEMENT
from qswm_hybrid.circuits.user.observables import pauli_sentence
from qswm_hybrid.support.files import require_writable, write_atomically
from qswm_hybrid.support.version import __version__

RESULTS, REPORT, RUNS = "results.csv", "report.html", "runs"
FORMAT = 1

_RESULTS_OPENING = ",".join(COLUMNS).encode() + rb"\r?\n"
_REPORT_OPENING = (
    rb"<!doctype html>.*"
    rb"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\s<title>"
)
_LIBRARIES = ("torch", "numpy", "scipy", "numba", "gymnasium", "pennylane", "qiskit", "qiskit-aer")
_PACKAGE = Path(__file__).parents[2]


def require_output_folder(folder: Path) -> None:
    """Make the folder, or refuse one that can't be written to or whose two files aren't ours."""
    require_writable(folder / RESULTS, "a table of results from qswm", _RESULTS_OPENING)
    require_writable(folder / REPORT, "a report from qswm", _REPORT_OPENING)
    require_writable(folder / RUNS / "run.json", "a run from qswm", b"")


def _described(value: Any) -> list[Any]:
    """Describe a number, an array, an observable or a class of this package in JSON's types.

    Anything else raises `TypeError`. What a user's function or class does depends on more than its
    source, such as a value that was set on a module, so no hash can stand for it.
    """
    if isinstance(value, complex | np.generic | torch.dtype):
        return [repr(value)]
    if isinstance(value, torch.Tensor | np.ndarray):
        return [str(value.dtype), tuple(value.shape), value.tolist()]
    if isinstance(value, type) and value.__module__.startswith("qswm_hybrid."):
        return [value.__module__, value.__qualname__]
    if type(value).__module__.startswith("pennylane"):
        return sorted((sorted(word.items()), x) for word, x in pauli_sentence(value).items())
    raise TypeError(f"A {type(value).__name__} can't be told from another.")


def _hash(content: object) -> str:
    text = json.dumps(content, sort_keys=True, default=_described)
    return hashlib.sha256(text.encode()).hexdigest()


# Taken on import, so that a file edited later is not mistaken for the code that is running.
_SOURCE = _hash(
    {
        path.relative_to(_PACKAGE).as_posix(): path.read_text(encoding="utf-8")
        for path in _PACKAGE.rglob("*.py")
    }
)


@cache
def _library_versions() -> dict[str, str]:
    """A cluster may have a library's CUDA build, so what follows a + doesn't count."""
    installed = {name: next(iter(distributions(name=name)), None) for name in _LIBRARIES}
    return {name: found.version.partition("+")[0] for name, found in installed.items() if found}


def code_versions() -> dict[str, str]:
    """The versions of this package's source, and of the installed libraries that compute scores."""
    return {"qswm": f"{__version__} (source {_SOURCE[:16]})"} | _library_versions()


def run_key(run: Run) -> str | None:
    """Hash the run's settings, data and code. A run that calls a user's code has no key."""
    if run.task.runs_users_code:
        return None
    unscored = {*PLACEMENT, "seeds", "search", "controls", "learning_rates"}
    protocol = run.protocol.model_dump(exclude=unscored)
    training = run.model.training | {"learning_rate": run.learning_rates}
    model = run.model.settings, training, bool(run.model.control_of)
    code = code_versions(), torch.get_default_dtype()
    try:
        return _hash([code, run.task.digest, model, run.seed, protocol])
    except (TypeError, ValueError):
        return None


def load_run(folder: Path, run: Run) -> list[Result]:
    """The run's stored results under its present names. A missing or damaged file has none."""
    key = run_key(run)
    try:
        stored = json.loads((folder / RUNS / f"{key}.json").read_bytes())
        if stored["format"] != FORMAT or stored["checksum"] != _hash([key, stored["records"]]):
            return []
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
    former = stored["records"][0]["model"]
    return [
        each | {"task": run.task.name, "model": run.model.name + each["model"].removeprefix(former)}
        for each in stored["records"]
    ]


def save_run(folder: Path, run: Run, results: list[Result]) -> None:
    """Keep the results. A failed run isn't kept, so that it is tried again."""
    key = run_key(run)
    if key and not any(result["error"] for result in results):
        stored = {"format": FORMAT, "checksum": _hash([key, results]), "records": results}
        write_atomically(folder / RUNS / f"{key}.json", json.dumps(stored).encode())
