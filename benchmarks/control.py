"""Predictive control of three plants, beside the same controller on their true dynamics.

    python benchmarks/control.py [--draw 1] [--plants room] [--backends classical]

Each model is also exported, and onnxruntime repeats its free run in another process. `--python`
names the interpreter for that, which needs only onnxruntime.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from panel_members import saturating, wiener_hammerstein
from running import parsed
from scipy import signal

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.planning import Planner
from qswm_hybrid.planning.tracking import Cost

HORIZON = 20
MOVE_PENALTY = 0.1
ROWS = 2500  # of training
LEAD = 100  # steps at rest before the loop closes
LEVELS = 8  # of the reference
HOLD = 50  # steps of each level of the reference
PAST = 400  # steps, after which these plants have forgotten an input

FREE_RUN = """
import sys, time, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
step = onnxruntime.InferenceSession("step.onnx", options)
state, forecasts, unseen = np.load("step.state.npy"), [], np.full((1, 1), np.nan)
actions, start = np.load("actions.npy"), time.process_time()
for action in actions:
    inputs = {"state": state, "action": action[None], "observation": unseen}
    state, forecast = step.run(None, inputs)
    forecasts.append(forecast[0])
print(1000 * (time.process_time() - start) / len(actions))
np.save("forecasts.npy", forecasts)
"""


class Plant(NamedTuple):
    """A plant with one action and one output, and a record of it.

    `respond` takes columns of actions and the known input to columns of outputs. An action acts on
    the next row. The references are the outputs at rest under actions from the range `usual`.
    """

    respond: Callable[[np.ndarray, np.ndarray], np.ndarray]
    actions: np.ndarray
    known: np.ndarray | None
    noise: float
    usual: tuple[float, float]


def room(rng: np.random.Generator) -> Plant:
    def respond(heater: np.ndarray, outside: np.ndarray) -> np.ndarray:
        drive = 30 * np.vstack([0 * heater[:1], heater[:-1]]) + outside[: len(heater), None]
        return signal.lfilter([0.1], [1, -0.9], drive, axis=0)

    heater, outside = rng.uniform(0, 1, ROWS // 5), rng.uniform(-5, 15, ROWS // 20)
    return Plant(respond, heater.repeat(5), outside.repeat(20), 0.05, (0.35, 0.65))


def of_the_panel(family: Callable, rng: np.random.Generator) -> Plant:
    plant, actions = family(rng), rng.normal(size=ROWS // 5).repeat(5)
    noise = 0.01 * plant(actions[:, None]).std()
    return Plant(lambda inputs, _: plant(inputs), actions, None, noise, (-0.8, 0.8))


PLANTS = {
    "room": room,
    "saturating": lambda rng: of_the_panel(saturating, rng),
    "wiener_hammerstein": lambda rng: of_the_panel(wiener_hammerstein, rng),
}


def record(plant: Plant, rng: np.random.Generator):
    outputs = plant.respond(plant.actions[:, None], plant.known)[:, 0]
    table = pd.DataFrame({"y": outputs + rng.normal(0, plant.noise, ROWS), "u": plant.actions})
    if plant.known is None:
        return load_data(table, actions="u")
    return load_data(table.assign(w=plant.known), actions="u", known="w")


def closed_loop(model, plant, reference, limits, *, gain=1.0, knows_the_plant=False):
    """Return the true and the measured outputs, the actions, and the seconds of each decision."""
    rng = np.random.default_rng(0)
    steps, inputs = len(reference) - HORIZON, 1 if plant.known is None else 2
    weather = rng.uniform(2, 8, LEAD + steps).repeat(20)
    noise = rng.normal(0, plant.noise, LEAD + steps + 1)
    actions = np.full(LEAD + steps + 1, np.mean(plant.usual))

    def outputs(now: int, plans: np.ndarray) -> np.ndarray:
        """Return what follows from columns of plans that start at `now`."""
        first = max(0, now - PAST)
        past = actions[first:now, None].repeat(plans.shape[1], 1)
        whole = gain * np.vstack([past, plans, plans[-1:]])
        return plant.respond(whole, weather[first:])[-len(plans) :]

    true = list(plant.respond(gain * actions[: LEAD + 1, None], weather)[:, 0])
    given = np.stack([actions, weather[1 : len(actions) + 1]], 1)[:, :inputs]
    belief = model.observe((true + noise[: LEAD + 1])[None, :, None], given[None, :LEAD])
    planner = Planner(model, HORIZON, move_penalty=MOVE_PENALTY, limits=limits)
    seconds = []
    for now in range(LEAD, LEAD + steps):
        target = reference[now - LEAD :][:HORIZON]
        known = None if plant.known is None else weather[now + 1 :][:HORIZON]
        start = time.process_time()
        if knows_the_plant:
            cost = Cost(
                planner.tracking,
                belief,
                target,
                belief.action[:, :1],
                lambda _, plans, now=now: torch.tensor(outputs(now, plans[0, ..., 0].numpy().T).T),
            )
            actions[now] = planner.search.decide(cost.returns, 1, cost.refined)[0, 0].item()
        else:
            actions[now] = planner.act(belief, known=known, reference=target).item()
        seconds.append(time.process_time() - start)
        true.append(outputs(now, actions[now : now + 1, None]).item())
        given[now, 0] = actions[now]
        belief = model.observe([[[true[-1] + noise[now + 1]]]], given[None, [now]], belief=belief)
    measured = true + noise
    return np.array(true[LEAD + 1 :]), measured[LEAD + 1 :], actions[LEAD - 1 : -1], seconds


def control(model: QSWM, plant: Plant, rng: np.random.Generator, tiny: bool) -> dict[str, float]:
    levels, hold = (2, 3) if tiny else (LEVELS, HOLD)

    def at_rest(actions: np.ndarray) -> np.ndarray:
        return plant.respond(np.tile(actions, (PAST, 1)), np.full(PAST, 5.0))[-1]

    low, high = np.sort(at_rest(np.array(plant.usual)))
    limits = low + 0.1 * (high - low), high - 0.1 * (high - low)
    reference = rng.permutation(np.linspace(low, high, levels)).repeat(hold)
    reference = np.pad(reference, (0, HORIZON), "edge")
    runs = [
        closed_loop(model, plant, reference, limits, knows_the_plant=each) for each in (False, True)
    ]
    # What lies past a limit is out of any controller's reach, and would flatter the ratio.
    reachable = reference[:-HORIZON].clip(*limits)
    own, best = (
        np.sum((true - reachable) ** 2) + MOVE_PENALTY * np.sum(np.diff(actions) ** 2)
        for true, _, actions, _ in runs
    )
    _, measured, _, seconds = runs[0]
    level = at_rest(np.array([np.dot(plant.usual, [0.3, 0.7])])).item()
    held = np.full(3 * hold + HORIZON, level)
    offsets = [
        closed_loop(model, plant, held, None, gain=gain)[0][-hold:].mean() - level
        for gain in (0.8, 1.2)
    ]
    return {
        "cost ratio": own / best,
        "past a limit, %": 100 * np.mean((measured < limits[0]) | (measured > limits[1])),
        "offset, %": 100 * np.abs(offsets).max() / (high - low),
        "decision, ms": 1000 * np.median(seconds),
    }


def exported(model: QSWM, data, python: str) -> dict[str, float]:
    belief = model.observe(data.observations[:, :LEAD], data.actions[:, : LEAD - 1])
    actions = data.actions[:, LEAD - 1 :][:, :1000].double()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.export_step(folder / "step.onnx", belief)
        np.save(folder / "actions.npy", actions[0])
        milliseconds = subprocess.check_output([python, "-I", "-c", FREE_RUN], cwd=folder)
        forecasts = np.load(folder / "forecasts.npy")
    error = np.abs(forecasts - model.rollout(belief, actions=actions)[0].numpy()).max()
    return {"ONNX error": error / data.observations.std().item(), "ONNX, ms": float(milliseconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draw", type=int, default=1)
    parser.add_argument("--plants", nargs="+", default=list(PLANTS), choices=list(PLANTS))
    parser.add_argument(
        "--backends", nargs="+", default=["classical", "complex", "pennylane", "channel"]
    )
    parser.add_argument("--python", default=sys.executable)
    options = parsed(parser, plants=["room"], backends=["complex"])
    torch.set_num_threads(1)
    for name in options.plants:
        for backend in options.backends:
            rng = np.random.default_rng([options.draw, list(PLANTS).index(name)])
            plant = PLANTS[name](rng)
            data = record(plant, rng)
            model = QSWM(backend)
            model.fit(data, effort=0.01 if options.tiny else 1.0, progress=False)
            scores = control(model, plant, rng, options.tiny)
            scores |= exported(model, data, options.python)
            figures = (f"{key} {value:.3g}" for key, value in scores.items())
            print(name, backend, *figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
