"""Which of the fused simulator's engines runs a circuit at the least cost."""

from collections.abc import Callable
from functools import lru_cache, partial

from qswm_hybrid.circuits.engines import kraus
from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.blocks import Blocks
from qswm_hybrid.circuits.engines.carried import OnVectors
from qswm_hybrid.circuits.engines.fused import evolution
from qswm_hybrid.circuits.engines.mixed import Mixed, plan_of
from qswm_hybrid.circuits.engines.pure import Pure
from qswm_hybrid.circuits.engines.sparse import TooWideError
from qswm_hybrid.circuits.program.gates import NotAffineError, NotGatesError
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.program.noise import GateNoise

_MOST_PLANNED_QUBITS = 6
_MOST_COMPILED_MEMORY = 5  # qubits, whose compiled gradient keeps 0.4 MB for each row and step
_MOST_KRAUS_COST = 2**21  # past this, torch's matrix products are as quick


def engine_for(layout: Layout, noise: GateNoise) -> Callable[[BoundCircuit, Use], Engine]:
    """Choose the kind of engine for a layout.

    Engines of one kind hold a register alike, so the parts of one model can pass it between them.
    """
    step = layout.step
    if noise.on_gates or layout.measurement:
        most = _MOST_COMPILED_MEMORY if layout.measurement else _MOST_PLANNED_QUBITS
        parts = [layout, layout.observing] if layout.upload else [layout]
        is_planned = step.qubits <= most and all(planned_cost(part, noise) for part in parts)
        return Mixed if is_planned else Blocks
    if not (step.ancillas or layout.dephased):
        return Pure
    # Few ancillas that stay for a whole step make few Kraus operators, but multiply the words.
    has_many = step.qubits <= min(step.ancillas, _MOST_PLANNED_QUBITS)
    if has_many and 0 < planned_cost(layout, noise) < kraus.cost(step):
        return Mixed
    if kraus.cost(step) <= _MOST_KRAUS_COST:
        return kraus.Kraus
    return partial(OnVectors, evolution=evolution)


@lru_cache(maxsize=32)
def planned_cost(layout: Layout, noise: GateNoise) -> int:
    """The cost of a step on the `Mixed` engine, or 0 if that can't run the layout."""
    try:
        return plan_of(layout, noise).stepping.cost
    except (TooWideError, NotAffineError, NotGatesError):
        return 0
