"""All simulators side by side, from 4 to 14 qubits, in CPU time on one thread.

The first table is forward and backward at batch 128. The second is inference with 1,024 shots on Aer, called directly
and through PennyLane's plugin (`pip install pennylane-qiskit`). A peer that is slow is timed on fewer rows, and its
time scaled up, only where it runs the rows one by one anyway.

    OMP_NUM_THREADS=1 python benchmarks/simulators.py [QUBITS ...]
"""

import resource
import sys
import time
from collections.abc import Callable

import pennylane as qml
import torch

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.pennylane import Circuit

BATCH = 128
TASK = TaskShape(observation_size=1, action_size=2)


def least_seconds(work: Callable[[], object]) -> float:
    """The least of up to seven timings, within about two seconds."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 7 and sum(times) < 2):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def milliseconds(backend: Circuit, rows: int = BATCH, train: bool = True) -> float:
    """The time for a batch to be prepared, stepped and read out, and with `train` differentiated."""
    evidence, action = torch.randn(rows, backend.evidence_size, requires_grad=train), torch.randn(rows, 2)

    def work() -> None:
        with torch.set_grad_enabled(train):
            features = backend.readout(backend.step(backend.observe(backend.initial(rows), evidence), action))
            if train:
                torch.autograd.grad(features.square().mean(), [evidence, *backend.parameters()])

    return 1e3 * least_seconds(work) * BATCH / rows


def main(sizes: list[int]) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Angle preparation has a gate a qubit. Amplitude preparation has 2^n, which would swamp the gate-by-gate peers.
    circuits = {size: Circuit(TASK, dim=2**size, depth=2, ancillas=0, preparation="angle") for size in sizes}
    fused = {size: milliseconds(circuit) for size, circuit in circuits.items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Peak memory of fused at {max(sizes)} qubits: {peak:.2f} GiB\n")
    print("| qubits | fused (ms) | default.qubit | lightning.qubit | fastest peer / fused |\n" + "| --- " * 5 + "|")
    for size, circuit in circuits.items():
        peers = [milliseconds(circuit.on("default.qubit")), milliseconds(circuit.on("lightning.qubit"), rows=2)]
        print(
            f"| {size} | {fused[size]:.1f} | {peers[0]:.0f} | {peers[1]:.0f} | {min(peers) / fused[size]:.1f} |",
            flush=True,
        )

    print("\n| qubits | Aer, direct (ms) | Aer, plugin | plugin / direct |\n" + "| --- " * 4 + "|")
    for size, circuit in circuits.items():
        direct = milliseconds(circuit.on("qiskit.aer", shots=1024), train=False)
        plugin = milliseconds(circuit.on(qml.device("qiskit.aer", wires=size), shots=1024), rows=2, train=False)
        print(f"| {size} | {direct:.0f} | {plugin:.0f} | {plugin / direct:.1f} |", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [4, 6, 8, 10, 12, 14])
