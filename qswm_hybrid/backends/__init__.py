"""The latent backends, and the registry that names them. A backend's module is imported when it is first built."""

from importlib import import_module
from typing import Any, NamedTuple

from qswm_hybrid.errors import unknown


class Entry(NamedTuple):
    """A backend's class, as "module.Class" within this package, its family, and a line about it."""

    location: str
    family: str
    description: str


BACKENDS = {
    "complex": Entry("complex.ComplexVector", "inspired", "unit vector in C^d, stepped by a learned matrix"),
    "density": Entry("density.DensityMatrix", "inspired", "density matrix, stepped as A rho A^H and renormalised"),
    "pennylane": Entry("pennylane.Circuit", "hybrid", "qubits, an action-conditioned circuit, measured statistics"),
    "channel": Entry("channel.Channel", "native", "density operator, a CPTP channel per action, POVM readout"),
    "instrument": Entry("instrument.Instrument", "native", "Kraus operators per action and outcome, no networks"),
    "classical": Entry("classical.Residual", "classical", "real vector, stepped by a residual network"),
    "gru": Entry("classical.Gated", "classical", "real vector, stepped by a gated recurrent unit"),
    "linear": Entry("classical.Linear", "classical", "real vector, stepped by an affine map"),
    "hmm": Entry("hmm.HiddenMarkov", "classical", "distribution over hidden states, no networks"),
}


def backend_class(name: str) -> Any:
    """The class registered under `name`."""
    if name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    module, _, attribute = BACKENDS[name].location.partition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
