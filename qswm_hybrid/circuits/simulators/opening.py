"""From what a user asks for to the simulator that does it."""

from qswm_hybrid.circuits.simulators.base import Simulator
from qswm_hybrid.circuits.simulators.on_tensors import Fused
from qswm_hybrid.circuits.simulators.options import SimulatorOptions, is_qiskit, is_sampler
from qswm_hybrid.support.errors import QSWMError


def open_simulator(options: SimulatorOptions, wires: int) -> Simulator:
    """Open the simulator of that name, or for that device, with room for `wires`.

    Qiskit or PennyLane is imported only when one of its simulators is opened.
    """
    simulator = options.simulator
    if isinstance(simulator, type):
        raise QSWMError(
            f"simulator is the class {simulator.__name__}. Pass an object: "
            f"{simulator.__name__}(...)."
        )
    if is_sampler(simulator):
        from qswm_hybrid.circuits.simulators.sampler import Sampler

        return Sampler(options)
    if is_qiskit(simulator):
        raise QSWMError(
            f"{type(simulator).__name__} is not a SamplerV2. To run on a backend, pass "
            "BackendSamplerV2(backend=...) or its provider's sampler. To simulate one, use "
            "on('qiskit.aer', noise=backend)."
        )
    if options.pass_manager is not None:
        raise QSWMError(f"pass_manager is for a Qiskit SamplerV2, not for {simulator!r}.")
    if simulator == "fused":
        return Fused(options)
    if simulator == "qiskit.aer":
        from qswm_hybrid.circuits.simulators.aer import Aer

        return Aer(options)
    from qswm_hybrid.circuits.simulators.on_pennylane import OnPennyLane

    return OnPennyLane(options, wires)
