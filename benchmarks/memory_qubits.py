"""What a recurrent circuit costs and scores, by the qubits of its memory.

Run with `OMP_NUM_THREADS=1 python benchmarks/memory_qubits.py [QUBITS...] [--epochs N]`. Each size
has a process of its own, so that its peak memory is its own.

It trains once on `recall`, and then times the loss and gradient of 32 episodes, with the
built-in step and with `StronglyEntanglingLayers` on the memory and one ancilla. Two columns are
ratios of those CPU times: to the memory of one qubit fewer, and to the built-in step.
"""

import argparse
import resource
import time

import pennylane as qml
import torch
from running import in_child, parsed

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.data import Batch

TASK = "recall:delay=3,episodes=200"


def layers(weights: torch.Tensor, angles: torch.Tensor) -> None:
    qml.AngleEmbedding(angles, wires=range(len(angles)))
    qml.StronglyEntanglingLayers(weights, wires=range(weights.shape[1]))


def update_seconds(models: list[QSWM], batch: Batch, repeats: int) -> list[float]:
    """The least CPU time of each model. They take turns, so that a busy machine slows all alike."""
    times = [[] for _ in models]
    for _ in range(repeats):
        for model, own in zip(models, times, strict=True):
            start = time.process_time()
            model.loss(batch).backward()
            own.append(time.process_time() - start)
    return [min(each) for each in times]


def measure(qubits: int, epochs: int) -> tuple[str, float, float, float]:
    """Give the columns of the fit, the seconds of an update with each step, and the peak in GB."""
    torch.set_num_threads(1)
    train, test = load_data(TASK).split(0.8)
    model, own = (
        QSWM("pennylane", recurrent=True, dim=2**qubits, **parts).build_for(train)
        for parts in ({}, {"step": layers})
    )
    columns = f"{qubits} | {model.backend.feature_size} | {model.parameter_count:,} | "
    if epochs:
        start = time.process_time()
        model.fit(train, epochs=epochs, batch_size=8, learning_rate=0.02, progress=False)
        fit = time.process_time() - start
        columns += f"{model.evaluate(test)['goal_accuracy']:.2f} | {fit:.1f}"
    else:
        columns += "|"
    batch = next(iter(model.batches(train, batch_size=32)))
    usual, other = update_seconds([model, own], batch, repeats=8 if qubits < 7 else 3)
    return columns, usual, other, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qubits", nargs="*", type=int, default=range(1, 9))
    parser.add_argument("--epochs", type=int, default=10, help="0 times the updates alone")
    arguments = parsed(parser, qubits=[1, 2], epochs=1)
    print(
        "| qubits | features | weights | goal accuracy | fit, s | update, ms | over a qubit fewer "
        "| own step, ms | over the built-in step | GB |"
    )
    updates = {}
    for size in arguments.qubits:
        columns, usual, other, peak = in_child(measure, size, arguments.epochs, fork=True)
        updates[size] = usual
        growth = f"{usual / updates[size - 1]:.1f}" if size - 1 in updates else ""
        print(
            f"| {columns} | {1000 * usual:,.1f} | {growth} | {1000 * other:,.1f} | "
            f"{other / usual:.1f} | {peak:.2f} |",
            flush=True,
        )
