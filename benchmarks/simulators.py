"""All simulators side by side, from 4 to 14 qubits, in CPU time on one thread.

The first table is forward and backward at batch 128, and the second the same under noise. The third is inference with
1,024 shots on Aer, called directly and through PennyLane's plugin (`pip install pennylane-qiskit`). TensorCircuit-NG
joins the first if it is installed.

A peer that runs rows one by one is timed on four. Where they would need gigabytes, the plain default.qubit QNode,
TensorCircuit-NG and noisy default.mixed take a part of the batch. Those times are scaled up to 128 rows.

    OMP_NUM_THREADS=1 python benchmarks/simulators.py [QUBITS ...]
"""

import resource
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec

import pennylane as qml
import torch

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.pennylane import Circuit

BATCH = 128
TASK = TaskShape(observation_size=1, action_size=2)
MOST_MIXED_QUBITS = 6


def milliseconds(work: Callable[[], object], rows: int) -> float:
    """For a whole batch: the least of two to twenty timings, within about two seconds."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and sum(times) < 2):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1e3 * min(times) * BATCH / rows


def through(backend: Circuit, rows: int = BATCH, train: bool = True) -> float:
    """A batch is prepared, stepped and read out, and with `train` differentiated."""
    evidence, action = torch.randn(rows, backend.evidence_size, requires_grad=train), torch.randn(rows, 2)

    def work() -> None:
        with torch.set_grad_enabled(train):
            features = backend.readout(backend.step(backend.observe(backend.initial(rows), evidence), action))
            if train:
                torch.autograd.grad(features.square().mean(), [evidence, *backend.parameters()])

    return milliseconds(work, rows)


def plain_qnode(backend: Circuit, device: str, rows: int) -> float:
    """The same circuit as one QNode, without this library. Lightning's adjoint has no `probs`, so it gets a Z."""
    wires, adjoint = backend.ansatz.wires, device == "lightning.qubit"
    evidence, action = torch.randn(rows, 2 * wires, requires_grad=True), torch.randn(rows, 2)

    @qml.qnode(qml.device(device, wires=wires), diff_method="adjoint" if adjoint else "backprop")
    def node(uploads: torch.Tensor, angles: torch.Tensor) -> object:
        backend.layout.preparation([], uploads)
        backend.ansatz(backend.weights, angles)
        return qml.expval(qml.Z(0)) if adjoint else qml.probs()

    def work() -> None:
        angles = action @ backend.action_weights
        results = torch.stack(list(map(node, evidence, angles))) if adjoint else node(evidence.T, angles.T)
        torch.autograd.grad(results.square().mean(), [evidence, *backend.parameters()])

    return milliseconds(work, rows)


def tensorcircuit(backend: Circuit, rows: int) -> float:
    """The same gates on TensorCircuit-NG's torch backend, mapped over the batch, without compilation."""
    import tensorcircuit as tc

    engine = tc.set_backend("pytorch")
    evidence, action = torch.randn(rows, backend.evidence_size, requires_grad=True), torch.randn(rows, 2)

    def work() -> None:
        program, angles = backend.program(evidence, [action])

        def state(slots: torch.Tensor) -> torch.Tensor:
            circuit = tc.Circuit(program.wires)
            for name, wires, slot in program.instructions:
                getattr(circuit, name)(*wires, **({} if slot is None else {"theta": slots[slot]}))
            return circuit.state()

        features = backend.dim * engine.vmap(state)(angles).abs().square() - 1
        torch.autograd.grad(features.square().mean(), [evidence, *backend.parameters()])

    return milliseconds(work, rows)


def heading(*names: str) -> None:
    print(f"\n| qubits | {' | '.join(names)} |\n" + "| --- " * (1 + len(names)) + "|")


def line(size: int, *values: float | None) -> None:
    cells = ["" if value is None else f"{value:,.{int(value < 100)}f}" for value in values]
    print(f"| {size} | {' | '.join(cells)} |", flush=True)


def main(sizes: list[int]) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Angle preparation has two gates a qubit. Amplitude preparation has 2^n, which would swamp the gate-by-gate peers.
    circuits = {size: Circuit(TASK, dim=2**size, depth=2, ancillas=0, preparation="angle") for size in sizes}
    through(circuits[max(sizes)])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Peak memory of the process, with fused at {max(sizes)} qubits: {peak:.2f} GiB")

    names = ["default.qubit", "lightning.qubit", "default.mixed", "plain default.qubit", "plain Lightning"]
    heading("fused (ms)", *names, "fastest of those / fused", "TensorCircuit-NG")
    for size, circuit in circuits.items():
        part, fused = min(BATCH, 2**19 >> size), through(circuit)
        devices = [
            through(circuit.on("default.qubit")),
            through(circuit.on("lightning.qubit"), rows=4),
            through(circuit.on("default.mixed")) if size <= MOST_MIXED_QUBITS else None,
            plain_qnode(circuit, "default.qubit", part),
            plain_qnode(circuit, "lightning.qubit", rows=4),
        ]
        other = tensorcircuit(circuit, part) if find_spec("tensorcircuit") else None
        line(size, fused, *devices, min(filter(None, devices)) / fused, other)

    heading("fused, with noise (ms)", "default.mixed", "ratio")
    for size in (size for size in sizes if size <= MOST_MIXED_QUBITS):
        fused = through(circuits[size].on("fused", noise=0.01))
        mixed = through(circuits[size].on("default.mixed", noise=0.01), min(BATCH, 2**17 >> 2 * size))
        line(size, fused, mixed, mixed / fused)

    heading("Aer, direct (ms)", "Aer, plugin", "plugin / direct")
    for size, circuit in circuits.items():
        direct = through(circuit.on("qiskit.aer", shots=1024), train=False)
        plugin = through(circuit.on(qml.device("qiskit.aer", wires=size), shots=1024), rows=4, train=False)
        line(size, direct, plugin, plugin / direct)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [4, 6, 8, 10, 12, 14])
