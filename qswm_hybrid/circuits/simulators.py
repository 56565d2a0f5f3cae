"""From a simulator's name to the simulator."""

from functools import lru_cache

from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.circuits.step import Simulator, StepCircuit
from qswm_hybrid.errors import unknown


def require_simulator(name: str) -> None:
    """Raise unless `name` is a simulator's."""
    if not isinstance(name, str) or name not in SIMULATORS:
        raise unknown("simulator", name, SIMULATORS)


@lru_cache(maxsize=32)
def simulator_for(circuit: StepCircuit, name: str) -> Simulator:
    """The simulator of `circuit`, built on first use. It holds no weights, so equal circuits share it."""
    from qswm_hybrid.circuits.device import DeviceSimulator
    from qswm_hybrid.circuits.fused import FusedSimulator

    require_simulator(name)
    return FusedSimulator(circuit) if name == "fused" else DeviceSimulator(circuit, name)
