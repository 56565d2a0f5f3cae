"""All simulators side by side, from 4 to 14 qubits, in CPU time on one thread.

    jit       forward and backward at batch 128, beside PennyLane and TensorCircuit-NG under
              `jax.jit`, up to 10 qubits. It needs the `peers` extra, and most of its time goes
              into their compiling.
    plain     the same beside uncompiled `default.qubit`
    noise     the same under noise
    aer       inference with 1,024 shots on Aer, called directly and through `pennylane-qiskit`

A peer that runs rows one by one is timed on four. Where they would need gigabytes, the plain QNode
and noisy default.mixed take a part of the batch. Those times are scaled up to 128 rows.

    OMP_NUM_THREADS=1 python benchmarks/simulators.py [QUBITS ...] [--tables jit plain noise aer]
"""

import argparse
import resource
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.window import Circuit
from qswm_hybrid.circuits.ansatz.window import pairs

BATCH = 128
TASK = TaskShape(observation_size=1, action_size=2)
MOST_MIXED_QUBITS = 6
MOST_JITTED_QUBITS = 10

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


def batch(backend: Circuit, rows: int = BATCH) -> tuple[Tensor, Tensor]:
    evidence = torch.randn(rows, backend.evidence_size, requires_grad=True)
    return evidence, torch.randn(rows, TASK.action_size)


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


def through(backend: Circuit, rows: int = BATCH, train: bool = True) -> float:
    """Milliseconds for a whole batch, method by method."""
    given = batch(backend, rows)
    work = (
        training(backend, *given, False)
        if train
        else partial(torch.no_grad()(features), backend, *given, False)
    )
    return interleaved([work], rounds=3)[0] * BATCH / rows


def plain_qnode(ansatz: Callable[..., Blocks], backend: Circuit, rows: int) -> Work:
    """The same circuit as one QNode, without this library."""
    wires, (evidence, action) = backend.ansatz.wires, batch(backend, rows)

    @qml.qnode(qml.device("default.qubit", wires=wires), diff_method="backprop")
    def node() -> object:
        queue(ansatz(wires, evidence.T, backend.weights, (action @ backend.action_weights).T))
        return qml.probs()

    return lambda: torch.autograd.grad(
        (backend.dim * node() - 1).square().mean(), [evidence, *backend.parameters()]
    )


def heading(*names: str) -> None:
    print(f"\n| qubits | {' | '.join(names)} |\n" + "| --- " * (1 + len(names)) + "|")


def line(size: int, *values: float) -> None:
    cells = [f"{value:,.{int(value < 100) + int(value < 10)}f}" for value in values]
    print(f"| {size} | {' | '.join(cells)} |", flush=True)


def jit_table(ansatz: Callable[..., Blocks], sizes: list[int], unrolled: int) -> None:
    """Each peer scans over layers, or is written out whole if that is quicker, up to `unrolled`
    qubits.

    It must first give the same gradient as fused.
    """
    import jitted

    peers = ["PennyLane (ms)", "TensorCircuit-NG (ms)"]
    heading("fused (ms)", "by methods (ms)", *peers, "faster peer / fused", "its compiling (s)")
    for size in (size for size in sizes if size <= MOST_JITTED_QUBITS):
        backend = build(ansatz, size)
        evidence, action = batch(backend)
        ours = [training(backend, evidence, action, whole) for whole in (True, False)]
        arrays = [
            each.detach().numpy()
            for each in (evidence, backend.weights, backend.action_weights, action)
        ]
        theirs, compiling = [], []
        forms = [True, False] if size <= unrolled else [True]
        for peer, scanned in product((jitted.pennylane, jitted.tensorcircuit), forms):
            start = time.process_time()
            theirs.append(jitted.compiled(jitted.gradient(peer, ansatz, size, scanned), arrays))
            compiling.append(time.process_time() - start)
            for found, expected in zip(theirs[-1]()[1], ours[0](), strict=True):
                np.testing.assert_allclose(
                    found, expected, atol=1e-4 * float(expected.abs().max()) + 1e-5
                )
        whole, methods, *times = interleaved([*ours, *theirs])
        line(
            size,
            whole,
            methods,
            *np.reshape(times, (2, -1)).min(1),
            min(times) / whole,
            compiling[np.argmin(times)],
        )


def plain_table(ansatz: Callable[..., Blocks], sizes: list[int]) -> None:
    heading(
        "fused (ms)",
        "by methods (ms)",
        "default.qubit (ms)",
        "default.qubit / fused",
        "first call (s)",
    )
    for size in sizes:
        backend, rows = build(ansatz, size), min(BATCH, 2**18 >> size)
        ours = [training(backend, *batch(backend), whole) for whole in (True, False)]
        first = seconds(ours[0])
        whole, methods, plain = interleaved([*ours, plain_qnode(ansatz, backend, rows)], rounds=3)
        line(size, whole, methods, plain * BATCH / rows, plain * BATCH / rows / whole, first)


def noise_table(sizes: list[int]) -> None:
    heading("fused, with noise (ms)", "default.mixed", "ratio")
    for size in (size for size in sizes if size <= MOST_MIXED_QUBITS):
        circuit = build(built_in, size)
        fused = through(circuit.on("fused", noise=0.01))
        mixed = through(circuit.on("default.mixed", noise=0.01), min(BATCH, 2**17 >> 2 * size))
        line(size, fused, mixed, mixed / fused)


def aer_table(sizes: list[int]) -> None:
    heading("Aer, direct (ms)", "Aer, plugin", "plugin / direct")
    for size in sizes:
        circuit = build(built_in, size)
        direct = through(circuit.on("qiskit.aer", shots=1024), train=False)
        plugin = through(
            circuit.on(qml.device("qiskit.aer", wires=size), shots=1024), rows=4, train=False
        )
        line(size, direct, plugin, plugin / direct)


def main(sizes: list[int], tables: list[str], unrolled: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tiny = torch.ones(1, 1, requires_grad=True)
    loading = seconds(lambda: kernels.apply(torch.tanh, tiny).backward())
    print(f"Compiling the kernels, or loading them: {loading:.1f} s")
    widest = build(built_in, max(sizes))
    for whole in (True, False):
        training(widest, *batch(widest), whole)()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Peak memory of the process, with fused at {max(sizes)} qubits: {peak:.2f} GiB")
    noiseless = {"plain": plain_table, "jit": partial(jit_table, unrolled=unrolled)}
    for (name, table), ansatz in product(noiseless.items(), (built_in, controlled)):
        if name in tables:
            print(f"\n{ansatz.__doc__}")
            table(ansatz, sizes)
    if "noise" in tables:
        noise_table(sizes)
    if "aer" in tables:
        aer_table(sizes)


if __name__ == "__main__":
    TABLES = ["plain", "jit", "noise", "aer"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sizes", nargs="*", type=int, default=[4, 6, 8, 10, 12, 14], metavar="QUBITS"
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument(
        "--unrolled",
        type=int,
        default=10,
        help="the most qubits at which peers are also written out",
    )
    main(**vars(parser.parse_args()))
