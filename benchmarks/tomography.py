"""Our fit of a gate set beside pyGSTi's CPTP fit, on one thread each: deviance, CPU seconds, and
their ratio.

Run with `python benchmarks/tomography.py FILE...`; docs/counts.md says where the five public files
are. A tiny run takes only the shortest circuits of each.

pyGSTi runs its iterative GST from the ideal gates in the CPTPLND parameterisation: chi-squared on
circuits of doubling length, then the likelihood. Reading, building its model, gauge optimisation
and reports are not counted. It runs in a child process, and if it reaches `--cap` its time is a
lower bound and its deviance the best that it had.
"""

import argparse
import contextlib
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

os.environ.update(
    dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
)

import numpy as np
from running import in_child, parsed
from scipy.special import xlogy

from qswm_hybrid.data import Counts
from qswm_hybrid.data.lab.circuits import gate_parts
from qswm_hybrid.data.lab.counts_file import read_counts
from qswm_hybrid.tomography import GateSet

PYGSTI_NAMES = {"Gx": "Gxpi2", "Gy": "Gypi2"}
SCORING_INTERVAL = 60


class Fit(NamedTuple):
    deviance: float
    seconds: float
    capped: bool = False
    parameters: np.ndarray | None = None


def deviance(data: Counts, probabilities: Any) -> float:
    """2 Σ n log(n / N p), for both fits."""
    counts = data.counts.numpy()
    expected = counts.sum(1, keepdims=True) * np.asarray(probabilities).clip(1e-15)
    return float(2 * xlogy(counts, counts / expected).sum())


def ours(data: Counts) -> Fit:
    start = time.process_time()
    device = GateSet.fit(data)
    seconds = time.process_time() - start
    return Fit(deviance(data, device.probabilities(data.texts)), seconds)


class Watch:
    """The peer's CPU time, less what scoring it takes, and the best deviance of its iterates on all
    circuits.
    """

    def __init__(self, name: str, score: Callable[[np.ndarray], float], cap: float) -> None:
        self.name, self.score, self.cap = name, score, cap
        self.start, self.scored_at, self.best = time.process_time(), 0.0, math.inf

    def see(self, parameters: np.ndarray, circuits: int, last: bool = False) -> Fit:
        seconds = time.process_time() - self.start
        capped = seconds >= self.cap and not last
        if last or capped or seconds >= self.scored_at + SCORING_INTERVAL:
            self.best = min(self.best, self.score(parameters))
            print(
                f"{self.name}: pyGSTi, {seconds:.0f} s, on {circuits} circuits, best "
                f"{self.best:.2f}",
                flush=True,
            )
            self.start, self.scored_at = time.process_time() - seconds, seconds
        if capped:
            raise TimeoutError(Fit(self.best, seconds, capped=True))
        return Fit(self.best, seconds)


def pygsti_problem(data: Counts, simulator: str) -> tuple[Any, Any, list[Any]]:
    """Return the merged circuits and counts as a pyGSTi data set, and the ideal starting model."""
    import pygsti
    from pygsti.tools.internalgates import standard_gatename_unitaries

    circuits = [pygsti.circuits.Circuit(text) for text in data.texts]
    dataset = pygsti.data.DataSet(outcome_labels=list(data.outcomes))
    for circuit, row in zip(circuits, data.counts.tolist(), strict=True):
        dataset.add_count_dict(circuit, dict(zip(data.outcomes, row, strict=True)))
    dataset.done_adding_data()

    space = pygsti.baseobjs.QubitSpace(data.qubits)
    model = pygsti.models.ExplicitOpModel(space, "pp", simulator=simulator)
    model["rho0"] = pygsti.modelmembers.states.ComputationalBasisState([0] * data.qubits)
    model["Mdefault"] = pygsti.modelmembers.povms.ComputationalBasisPOVM(data.qubits)
    for label in data.gates:
        ((name, qubits),) = gate_parts(label, data.qubits)
        unitary = standard_gatename_unitaries()[PYGSTI_NAMES.get(name, name)]
        before, after = np.eye(2 ** qubits[0]), np.eye(2 ** (data.qubits - 1 - qubits[-1]))
        key = (name, *qubits) if ":" in label else name
        model[key] = pygsti.tools.unitary_to_pauligate(np.kron(before, np.kron(unitary, after)))
    model.set_all_parameterizations("CPTPLND")
    return model, dataset, circuits


def theirs(name: str, data: Counts, cap: float, simulator: str) -> Fit:
    from pygsti.algorithms.core import iterative_gst_generator
    from pygsti.optimize import SimplerLMOptimizer
    from pygsti.protocols import GSTObjFnBuilders

    model, dataset, circuits = pygsti_problem(data, simulator)
    scorer = model.copy()

    def score(parameters: np.ndarray) -> float:
        scorer.from_vector(parameters.copy())
        found = scorer.sim.bulk_probs(circuits)
        return deviance(
            data, [[found[circuit][outcome] for outcome in data.outcomes] for circuit in circuits]
        )

    class Watched(SimplerLMOptimizer):
        def run(self, objective: Any, profiler: Any, printer: Any) -> Any:
            jacobian = objective.dlsvec

            def watched(parameters: np.ndarray, *args: Any, **kwargs: Any) -> Any:
                watch.see(parameters, len(objective.circuits))
                return jacobian(parameters, *args, **kwargs)

            objective.dlsvec = watched
            return super().run(objective, profiler, printer)

    # A GST design's stage has germ powers of up to 2^k gates between fiducials, which make up the
    # rest of the longest.
    lengths = data.lengths.tolist()
    doublings = max(lengths).bit_length()
    fiducials = max(lengths) - 2 ** (doublings - 1)
    stages = [
        [c for c, n in zip(circuits, lengths, strict=True) if n <= 2**k + fiducials]
        for k in range(doublings)
    ]
    builders = GSTObjFnBuilders.create_from("logl")
    # as pyGSTi's GateSetTomography protocol sets it
    optimizer = Watched(first_fditer=int(simulator == "matrix"))
    with contextlib.redirect_stdout(sys.stderr):
        watch = Watch(f"{name}, {simulator} simulator", score, cap)
        try:
            *_, (fitted, *_) = iterative_gst_generator(
                dataset,
                model,
                stages,
                optimizer,
                builders.iteration_builders,
                builders.final_builders,
                None,
            )
        except TimeoutError as stop:
            return stop.args[0]
        return watch.see(fitted.to_vector(), len(circuits), last=True)._replace(
            parameters=fitted.to_vector()
        )


def their_best(name: str, data: Counts, cap: float, tiny: bool) -> Fit:
    """The faster of pyGSTi's two simulators.

    For two qubits, the matrix one's derivatives take gigabytes.
    """
    fits: list[Fit] = []
    for simulator in ("matrix", "map") if data.qubits == 1 else ("map",):
        fits.append(in_child(theirs, name, data, cap, simulator, fork=tiny))
        cap = min(cap, fits[-1].seconds)
    return min(fits, key=lambda fit: (fit.capped, fit.deviance if fit.capped else fit.seconds))


def infidelities(name: str, data: Counts) -> None:
    """Print each gate's infidelity beside that of pyGSTi's fit after its standard gauge
    optimisation.
    """
    import pygsti

    target, *_ = pygsti_problem(data, "matrix")
    fitted = target.copy()
    fitted.from_vector(theirs(name, data, math.inf, "matrix").parameters)
    for model in (fitted, target):
        model.set_all_parameterizations("full TP")
    for stage in pygsti.protocols.GSTGaugeOptSuite("stdgaugeopt").to_dictionary(fitted)[
        "stdgaugeopt"
    ]:
        fitted = pygsti.gaugeopt_to_target(fitted, target, **stage | {"verbosity": 0})
    for row, key in zip(
        GateSet.fit(data).infidelities().itertuples(), target.operations, strict=True
    ):
        peer = pygsti.tools.entanglement_infidelity(fitted[key].to_dense(), target[key].to_dense())
        print(
            f"{name}, {row.gate}: qswm {row.infidelity:.3e} ({row.low:.3e} to "
            f"{row.high:.3e}); pyGSTi {peer:.3e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--cap", type=float, default=3600, help="pyGSTi's CPU seconds for a file")
    parser.add_argument("--only", choices=["qswm", "pygsti"], help="run one side")
    parser.add_argument(
        "--infidelities", action="store_true", help="compare the gates' infidelities instead"
    )
    options = parsed(parser)
    files = [(path.name, read_counts(path)) for path in options.files]
    if options.tiny:
        files = [(name, data.select(data.lengths.argsort()[:40].tolist())) for name, data in files]
    if options.infidelities:
        for name, data in files:
            infidelities(name, data)
        return
    if options.only != "pygsti":
        # imports are counted for neither side
        ours(Counts(["{}", "Gx", "GxGx"], [[9, 1], [5, 5], [1, 9]]))
    for name, data in files:
        fits = {} if options.only == "pygsti" else {"qswm": ours(data)}
        if options.only != "qswm":
            fits["pyGSTi"] = their_best(name, data, options.cap, options.tiny)
        parts = [
            f"{who} {fit.deviance:.2f} in {'over ' * fit.capped}{fit.seconds:.1f} s"
            for who, fit in fits.items()
        ]
        if len(fits) == 2:
            peer = fits["pyGSTi"]
            parts.append(f"ratio {'over ' * peer.capped}{peer.seconds / fits['qswm'].seconds:.1f}")
        print(f"{name}: {'; '.join(parts)}", flush=True)


if __name__ == "__main__":
    main()
