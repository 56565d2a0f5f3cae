"""A training update of a model made of a user's own parts, beside the same model around
`qml.qnn.TorchLayer`.

Run with `python benchmarks/torch_layer.py`. An update is the loss of one batch of frames, its
gradient and a step of Adam. The peer runs the whole batch in one call of default.qubit, by
backpropagation. A layer gives measurements and no state, so the peer has one for each step ahead.
Times are CPU time on one thread. The two take turns; the least counts.
"""

import argparse
import copy
import math
import time
from collections.abc import Callable
from functools import partial

import pennylane as qml
import torch
from running import parsed
from torch import Tensor, nn

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.data import Batch

ROWS, HISTORY, LAYERS, ROUNDS = 32, 2, 3, 15
CASES = ((4, 1), (4, 4), (4, 10), (8, 1), (8, 4))  # qubits, steps ahead


def make_encoder(shape: tuple[int, ...], size: int) -> nn.Module:
    convolution = nn.Conv2d(shape[0], 8, 4, stride=4)
    return nn.Sequential(
        convolution, nn.ReLU(), nn.Flatten(), nn.Linear(shape[1] * shape[2] // 2, size)
    )


def make_decoder(size: int, shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        nn.Linear(size, 32), nn.ReLU(), nn.Linear(32, math.prod(shape)), nn.Unflatten(1, shape)
    )


def embed(evidence: Tensor) -> None:
    qml.AngleEmbedding(evidence, wires=range(evidence.shape[-1]))


def layers(weights: Tensor, angles: Tensor | None = None) -> None:
    qml.StronglyEntanglingLayers(weights, wires=range(weights.shape[1]))


def observables(qubits: int) -> list[qml.operation.Operator]:
    return [pauli(wire) for pauli in (qml.Z, qml.X) for wire in range(qubits)]


class Peer(nn.Module):
    """What a user would write by hand, with copies of the weights of `model`."""

    def __init__(self, model: QSWM, qubits: int, horizon: int) -> None:
        super().__init__()
        core = copy.deepcopy(model.built)
        self.encoder, self.decoder = core.encoder[0].network, core.head.network
        self.mean, self.spread = core.observations.moments[:, 0].tolist()
        self.circuits = nn.ModuleList(
            self._layer(qubits, steps + 1, core.backend.weights) for steps in range(horizon)
        )

    @staticmethod
    def _layer(qubits: int, steps: int, shared: nn.Parameter) -> nn.Module:
        @qml.qnode(qml.device("default.qubit", wires=qubits), diff_method="backprop")
        def circuit(inputs: Tensor, weights: Tensor) -> list[qml.measurements.ExpectationMP]:
            embed(inputs)
            for _ in range(steps):
                layers(weights)
            return [qml.expval(each) for each in observables(qubits)]

        layer = qml.qnn.TorchLayer(circuit, {"weights": tuple(shared.shape)})
        layer.qnode_weights["weights"] = shared
        layer.register_parameter("weights", shared)
        return layer

    def forward(self, batch: Batch) -> Tensor:
        history, targets = (
            (frames - self.mean) / self.spread for frames in (batch.history, batch.targets)
        )
        evidence = self.encoder(history)
        frames = torch.cat([self.decoder(circuit(evidence)) for circuit in self.circuits], 1)
        return (frames - targets)[batch.mask].square().mean()


def update(model: nn.Module, optimiser: torch.optim.Optimizer, batch: Batch) -> None:
    optimiser.zero_grad()
    model(batch).backward()
    optimiser.step()


def seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main(tiny: bool) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = load_data("ball:size=16,episodes=20")
    print(
        "| qubits | steps ahead | `TorchLayer` (ms) | `QSWM` (ms) | ratio |\n" + "| --- " * 5 + "|"
    )
    for qubits, horizon in [(2, 2)] if tiny else CASES:
        parts = {
            "encoder": make_encoder,
            "decoder": make_decoder,
            "preparation": embed,
            "step": layers,
        }
        sizes = {
            "dim": 2**qubits,
            "ancillas": 0,
            "depth": LAYERS,
            "history": HISTORY,
            "horizon": horizon,
        }
        model = QSWM("pennylane", **parts, **sizes, readout=observables(qubits)).build_for(data)
        batch = next(model.batches(data, ROWS))
        rivals = Peer(model, qubits, horizon), model
        torch.testing.assert_close(*(each(batch) for each in rivals))
        updates = [
            partial(update, each, torch.optim.Adam(each.parameters(), fused=True), batch)
            for each in rivals
        ]
        # Each is timed on its second update in a row, as in a training, where its code is still in
        # the caches.
        rounds = [
            [min(seconds(each), seconds(each)) for each in updates]
            for _ in range(1 if tiny else ROUNDS // horizon + 2)
        ]
        theirs, ours = (1000 * min(times) for times in zip(*rounds, strict=True))
        print(
            f"| {qubits} | {horizon} | {theirs:.1f} | {ours:.2f} | {theirs / ours:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(parsed(argparse.ArgumentParser(description=__doc__)).tiny)
