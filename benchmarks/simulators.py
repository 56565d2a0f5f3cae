"""Forward and backward through the hybrid backend: the fused simulator beside PennyLane's default.qubit.

Run with `python benchmarks/simulators.py`. Times are process CPU time on one thread, the least of several repeats.
"""

import time

import torch

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.pennylane import Circuit

BATCH = 128
REPEATS = 7
TASK = TaskShape(observation_size=1, action_size=2)
CASES = [*((qubits, 0, 1) for qubits in range(4, 11)), (2, 1, 8), (3, 1, 8)]


def update_seconds(backend: Circuit, evidence: torch.Tensor, actions: torch.Tensor) -> float:
    """Bind the weights, prepare, step, read out, and differentiate with respect to weights and evidence."""
    start = time.process_time()
    state = backend.observe(backend.initial(BATCH), evidence)
    for action in actions:
        state = backend.step(state, action)
    torch.autograd.grad(backend.readout(state).square().mean(), [evidence, *backend.parameters()])
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| qubits | ancillas | steps | default.qubit (ms) | fused (ms) | ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    for qubits, ancillas, steps in CASES:
        backend = Circuit(TASK, dim=2**qubits, depth=2, ancillas=ancillas)
        evidence = torch.randn(BATCH, backend.evidence_size, requires_grad=True)
        actions = torch.randn(steps, BATCH, TASK.action_size)
        # The two take turns, so that a busy spell on the machine slows both.
        pair = (backend.on("default.qubit"), backend)
        times = [[update_seconds(each, evidence, actions) for each in pair] for _ in range(REPEATS)]
        peer, fused = map(min, zip(*times, strict=True))
        print(f"| {qubits} | {ancillas} | {steps} | {1e3 * peer:.0f} | {1e3 * fused:.1f} | {peer / fused:.1f}x |")


if __name__ == "__main__":
    main()
