"""What `fit` does with a lab's measurements, for which a `QSWM` holds a model of the device in place of a core."""

import time
from typing import Any

from qswm_hybrid.data import Counts
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked
from qswm_hybrid.tomography import GateSet
from qswm_hybrid.training.loop import TrainingLog

# The backends that can model counts, with the gates that each has by default.
_GATES = {"channel": "cptp", "instrument": "cptp", "hmm": "classical"}


@checked
def fit_counts(model: Any, data: Counts, *, ideal: dict[str, Any] | None = None, progress: bool = True) -> TrainingLog:
    """Give a new `QSWM` the `gate_set` that fits a device's counts."""
    dim = len(data.outcomes)
    if model.core is not None or model.backend_name not in _GATES:
        raise QSWMError(f"Counts need a new model with one of the backends {', '.join(_GATES)}.")
    for name, value in model.recipe.options.items():
        if (name, str(value)) != ("dim", str(dim)):
            raise QSWMError(f"The counts fix dim={dim} and take no other setting, so {name}={value} can't apply.")
    started = time.perf_counter()
    kind = model.gates or _GATES[model.backend_name]
    model.gate_set = GateSet.fit(data, kind=kind, ideal=ideal, seed=model.architecture.seed)
    deviance = model.gate_set.evaluate(data)["deviance"]
    return TrainingLog([deviance], [], 0, deviance, time.perf_counter() - started)
