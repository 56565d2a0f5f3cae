"""The fused simulator beside PennyLane and TensorCircuit-NG under `jax.jit`, from 4 to 10 qubits.

    OMP_NUM_THREADS=1 python benchmarks/simulators.py [QUBITS ...] [--unrolled 6]

A cell is the CPU time on one thread of a step at batch 128, forward and backward. The script needs
the `peers` extra, and most of its time goes into their compiling.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pennylane as qml
import torch
from running import has_peer, parsed
from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.window import Circuit
from qswm_hybrid.circuits.ansatz.window import pairs

BATCH = 128
TASK = TaskShape(observation_size=1, action_size=2)

Work = Callable[[], Any]
Blocks = list[tuple[Callable[..., None], Any]]
"""A circuit as layers `layer(gate, own)`, each of which is repeated for every `own` in a stack of
angles.
"""


def upload(gate: Callable[..., Any], evidence: Any) -> None:
    wires = len(evidence) // 2
    for wire in range(wires):
        gate("RY", [wire], evidence[wire])
        gate("RZ", [wire], evidence[wires + wire])


def built_in(wires: int, evidence: Any, weights: Any, angles: Any) -> Blocks:
    """The default step at depth 2: six layers of Rot, four rings of CNOTs, RZ and IsingZZ."""

    def layer(cnots: Sequence[tuple[int, int]], gate: Callable[..., Any], eulers: Any) -> None:
        for pair in cnots:
            gate("CNOT", pair)
        for wire in range(wires):
            gate("Rot", [wire], *eulers[wire])

    def drive(gate: Callable[..., Any], own: Any) -> None:
        for wire in range(wires):
            gate("RZ", [wire], own[wire])
        for wire in range(wires - 1):
            gate("IsingZZ", [wire, wire + 1], own[wires + wire])

    ring = pairs("ring", wires)
    forth = [(partial(layer, ()), weights[0, :1]), (partial(layer, ring), weights[0, 1:])]
    back = [(partial(layer, ()), weights[1, :1]), (partial(layer, ring[::-1]), weights[1, 1:])]
    return [(upload, [evidence]), *forth, (drive, [angles]), *back]


def controlled(wires: int, evidence: Any, weights: Any, angles: Any) -> Blocks:
    """Three layers, each with RX, the action's RY and RZ on every wire, and then a ring of CRX."""

    def layer(gate: Callable[..., Any], own: Any) -> None:
        for wire in range(wires):
            gate("RX", [wire], own[wire, 0])
            gate("RY", [wire], angles[wire])
            gate("RZ", [wire], own[wire, 1])
        for wire, pair in enumerate(pairs("ring", wires)):
            gate("CRX", pair, own[wire, 2])

    return [(upload, [evidence]), (layer, weights)]


def queue(blocks: Blocks) -> None:
    for layer, stack in blocks:
        for own in stack:
            layer(lambda name, wires, *angles: getattr(qml, name)(*angles, wires=wires), own)


def build(ansatz: Callable[..., Blocks], wires: int) -> Circuit:
    """Angle preparation has two gates a qubit.

    Amplitude preparation has 2^n, which would swamp the peers.
    """
    circuit = partial(Circuit, TASK, dim=2**wires, ancillas=0, preparation="angle")
    if ansatz is built_in:
        return circuit(depth=2)
    return circuit(
        depth=3, step=lambda weights, angles: queue(ansatz(wires, None, weights, angles)[1:])
    )


def seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def interleaved(works: Sequence[Work], rounds: int = 5) -> list[float]:
    """The least milliseconds of each. They take turns, of at least one call and about 50 ms."""
    times: list[list[float]] = [[] for _ in works]
    for _, (work, own) in product(range(rounds), zip(works, times, strict=True)):
        end = time.process_time() + 0.05
        while time.process_time() < end:
            own.append(seconds(work))
    return [1e3 * min(own) for own in times]


def batch(backend: Circuit) -> tuple[Tensor, Tensor]:
    evidence = torch.randn(BATCH, backend.evidence_size, requires_grad=True)
    return evidence, torch.randn(BATCH, TASK.action_size)


def features(backend: Circuit, evidence: Tensor, action: Tensor, whole: bool) -> Tensor:
    """A batch is prepared, stepped and read out: method by method, or compiled `whole`, as in a
    rollout.
    """
    start = backend.initial(len(evidence))

    def step(evidence: Tensor, action: Tensor) -> Tensor:
        return backend.readout(backend.step(backend.observe(start, evidence), action))

    return kernels.apply(step, evidence, action) if whole else step(evidence, action)


def training(backend: Circuit, evidence: Tensor, action: Tensor, whole: bool) -> Work:
    variables = [evidence, backend.weights, backend.action_weights]
    return lambda: torch.autograd.grad(
        features(backend, evidence, action, whole).square().mean(), variables
    )


def heading(*names: str) -> None:
    print(f"\n| qubits | {' | '.join(names)} |\n" + "| --- " * (1 + len(names)) + "|")


def line(size: int, *values: float) -> None:
    cells = [f"{value:,.{int(value < 100) + int(value < 10)}f}" for value in values]
    print(f"| {size} | {' | '.join(cells)} |", flush=True)


def beside_peers(
    ansatz: Callable[..., Blocks],
    size: int,
    unrolled: bool,
    given: Sequence[Tensor],
    ours: list[Work],
) -> list[float]:
    """Return one row's cells. A peer must first give the same gradient as fused.

    Each scans over layers. If `unrolled`, it is also written out, and the quicker form counts.
    """
    import jitted

    arrays = [each.detach().numpy() for each in given]
    theirs, compiling = [], []
    forms = [True, False] if unrolled else [True]
    for peer, scanned in product((jitted.pennylane, jitted.tensorcircuit), forms):
        start = time.process_time()
        theirs.append(jitted.compiled(jitted.gradient(peer, ansatz, size, scanned), arrays))
        compiling.append(time.process_time() - start)
        for found, expected in zip(theirs[-1]()[1], ours[0](), strict=True):
            np.testing.assert_allclose(
                found, expected, atol=1e-4 * float(expected.abs().max()) + 1e-5
            )
    whole, methods, *times = interleaved([*ours, *theirs])
    by_peer = np.reshape(times, (2, -1)).min(1)
    return [whole, methods, *by_peer, min(times) / whole, compiling[np.argmin(times)]]


def main(sizes: list[int], unrolled: int, tiny: bool) -> None:
    with_peers = has_peer("tensorcircuit", "pip install '.[peers]'", tiny)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for ansatz in (built_in, controlled):
        print(f"\n{ansatz.__doc__}")
        peers = [
            "PennyLane (ms)",
            "TensorCircuit-NG (ms)",
            "faster peer / fused",
            "its compiling (s)",
        ]
        heading("fused (ms)", "by methods (ms)", *peers * with_peers)
        for size in sizes:
            backend = build(ansatz, size)
            evidence, action = batch(backend)
            ours = [training(backend, evidence, action, whole) for whole in (True, False)]
            if with_peers:
                given = evidence, backend.weights, backend.action_weights, action
                line(size, *beside_peers(ansatz, size, size <= unrolled, given, ours))
            else:
                line(size, *interleaved(ours, rounds=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[4, 6, 8, 10], metavar="QUBITS")
    parser.add_argument(
        "--unrolled",
        type=int,
        default=10,
        help="the most qubits at which peers are also written out",
    )
    main(**vars(parsed(parser, sizes=[3], unrolled=0)))
