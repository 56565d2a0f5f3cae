"""The latent backends, and the registry that names them. A backend's module is imported when it is first built."""

from importlib import import_module
from typing import Any, NamedTuple

from qswm_hybrid.support.errors import unknown


class Entry(NamedTuple):
    """A backend's class, as "module.Class" within this package, its family, and a line about it.

    `physical` is the class that stands in for it in physical mode, where that is another.
    """

    location: str
    family: str
    description: str
    physical: str | None = None


BACKENDS = {
    "complex": Entry("complex.ComplexVector", "inspired", "unit vector in C^d, stepped by a learned matrix"),
    "density": Entry("density.DensityMatrix", "inspired", "density matrix, stepped as A rho A^H and renormalised"),
    "mps": Entry("mps.MatrixProduct", "inspired", "matrix product state, layers of two-site gates, local readout"),
    "pennylane": Entry(
        "pennylane.Circuit",
        "hybrid",
        "qubits, an action-conditioned circuit, measured statistics",
        physical="local_circuit.LocalCircuit",
    ),
    "channel": Entry(
        "channel.Channel",
        "native",
        "density operator, a CPTP channel per action, POVM readout",
        physical="local_channel.LocalChannel",
    ),
    "instrument": Entry("instrument.Instrument", "native", "Kraus operators per action and outcome, no networks"),
    "classical": Entry("classical.Residual", "classical", "real vector, stepped by a residual network"),
    "gru": Entry("classical.Gated", "classical", "real vector, stepped by a gated recurrent unit"),
    "linear": Entry("classical.Linear", "classical", "real vector, stepped by an affine map"),
    "hmm": Entry("hmm.HiddenMarkov", "classical", "distribution over hidden states, no networks"),
}


def backend_class(name: str, physical: bool = False) -> Any:
    """The class registered under `name`."""
    if name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    entry = BACKENDS[name]
    module, _, attribute = ((entry.physical if physical else None) or entry.location).partition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
