"""Training for a device: the speed of its noise, forecasts and memories under it, and mitigation.

    python benchmarks/devices.py speed henon memory measured hmms mitigation [--seeds 0 1]

The devices are the snapshots that qiskit-ibm-runtime ships, so nothing is sent anywhere.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from qiskit_ibm_runtime.fake_provider import FakeTorino
from running import BRIEF, parsed

from qswm_hybrid import QSWM, Trajectories, load_data

SHOTS = 4000


def seconds(action: Callable[[], Any]) -> float:
    """The CPU time of a call."""
    start = time.process_time()
    action()
    return time.process_time() - start


def fitted(model: QSWM, data: Trajectories, tiny: bool, **options: Any) -> QSWM:
    """The model after a default fit, whose CPU time is printed."""
    options = BRIEF if tiny else options
    print(f"  fit: {seconds(lambda: model.fit(data, progress=False, **options)):.0f} s", flush=True)
    return model


def speed(seed: int, tiny: bool) -> None:
    """One loss and its gradient under Torino's noise, on `fused` and by Aer's cheapest method."""
    data = load_data("henon:steps=200")
    model = QSWM("pennylane", dim=2 if tiny else 4, mode="latent", seed=seed).build_for(data)
    batch = next(model.batches(data, 1 if tiny else 4)).cropped(1 if tiny else 2)
    fused = model.on("fused", noise=FakeTorino())
    aer = model.on("qiskit.aer", noise=FakeTorino(), gradient="spsa")
    times = [min(seconds(lambda: fused.loss(batch).backward()) for _ in range(5))]
    with torch.no_grad():
        aer.loss(batch)  # which transpiles
    times.append(seconds(lambda: aer.loss(batch).backward()))
    print(f"  fused {times[0]:.4f} s, Aer {times[1]:.2f} s: {times[1] / times[0]:.0f} times")


def next_step_error(model: QSWM, test: Trajectories, count: int) -> float:
    """The mean squared error one step after the first histories of the test data."""
    history = max(4, model.history)
    windows = test.observations[0].unfold(0, history + 1, 1).mT[:count]
    return float((model.predict(windows[:, :-1]) - windows[:, -1]).square().mean())


def henon(seed: int, tiny: bool) -> None:
    """Fit under Torino's noise and shots on `fused`, and forecast there and on Aer."""
    train, test = load_data("henon" + ":steps=200" * tiny).split(0.8)
    device = {"noise": FakeTorino(), "shots": SHOTS}
    shape = {"history": 2, "horizon": 1} if ARGUMENTS.window else {}
    length = {"epochs": 150} if ARGUMENTS.window else {"effort": ARGUMENTS.effort}
    model = fitted(QSWM("pennylane", dim=4, seed=seed, **shape, **device), train, tiny, **length)
    print(f"  {model.backend.cost()}, fused: {next_step_error(model, test, 400):.2e}", flush=True)
    print(
        f"  Aer: {next_step_error(model.on('qiskit.aer', **device), test, 4 if tiny else 100):.2e}"
    )


def memory(seed: int, tiny: bool) -> None:
    """One memory qubit, fitted and scored with noise 0.001 and 1,000 shots."""
    for task in ("permutations", "recall"):
        train, test = load_data(task + ":episodes=20" * tiny).split(0.8)
        model = QSWM("pennylane", recurrent=True, dim=2, noise=0.001, shots=1000, seed=seed)
        score = fitted(model, train, tiny).evaluate(test)["goal_accuracy"]
        print(f"  {task}: {score:.3f}, {model.backend.cost(preparation=False)}", flush=True)


def measured(seed: int, tiny: bool) -> None:
    """The measured circuit on `peres-mermin`, fitted without noise and scored under it on Aer."""
    train, test = load_data("peres-mermin" + ":episodes=5,steps=20" * tiny).split(0.8)
    model = fitted(QSWM("pennylane", measured=True, dim=4, seed=seed), train, tiny)
    print(f"  exact: {model.evaluate(test, [1])['nll']:.3f}")
    for noise in (0.001,) if tiny else (0.001, 0.003, 0.01, FakeTorino()):
        score = model.on("qiskit.aer", noise=noise).evaluate(test, [1])["nll"]
        print(f"  {getattr(noise, 'name', noise)}: {score:.3f}", flush=True)


def hmms(seed: int, tiny: bool) -> None:
    """The rivals of the measured circuit."""
    train, test = load_data("peres-mermin" + ":episodes=5,steps=20" * tiny).split(0.8)
    for dim in (4,) if tiny else (4, 16):
        model = fitted(QSWM("hmm", dim=dim, seed=seed), train, tiny)
        print(f"  hmm:dim={dim}: {model.evaluate(test, [1])['nll']:.3f}", flush=True)


def mitigation(seed: int, tiny: bool) -> None:
    """A model that was fitted without noise, under each noise with each mitigation."""
    train, test = load_data("henon" + ":steps=200" * tiny).split(0.8)
    model = fitted(
        QSWM("pennylane", dim=4, history=2, horizon=1, seed=seed), train, tiny, epochs=150
    )
    for shots in (None, 100_000, SHOTS):
        exact = next_step_error(model.on("fused", shots=shots), test, 400)
        print(f"  shots {shots}, no noise: {exact:.2e}")
        for noise in (
            ("readout=0.02",) if tiny else ("readout=0.02", 0.0003, 0.003, 0.03, FakeTorino())
        ):
            errors = [
                next_step_error(
                    model.on("fused", shots=shots, noise=noise, mitigation=kind), test, 400
                )
                for kind in (None, "readout", "zne", ["readout", "zne"])
            ]
            print(
                f"    {getattr(noise, 'name', noise)}:",
                *(f"{each:.2e}" for each in errors),
                flush=True,
            )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (speed, henon, memory, measured, hmms, mitigation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--window", action="store_true", help="fit a window model to henon")
    parser.add_argument("--effort", type=float, default=1.0, help="of the other fit to henon")
    ARGUMENTS = parsed(parser)
    torch.set_num_threads(1)
    for name in ARGUMENTS.parts:
        for seed in ARGUMENTS.seeds:
            print(f"{name}, seed {seed}", flush=True)
            parts[name](seed, ARGUMENTS.tiny)
