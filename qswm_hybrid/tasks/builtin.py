"""The built-in tasks, by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from qswm_hybrid.data.lab.records import Records
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.envs.collect import KEYS, Policy, collect_named
from qswm_hybrid.envs.eca import eca
from qswm_hybrid.envs.gym.names import keys_of
from qswm_hybrid.envs.life import life
from qswm_hybrid.envs.physics import series, spins
from qswm_hybrid.envs.physics.ball import ball
from qswm_hybrid.envs.ramsey import ramsey
from qswm_hybrid.envs.symbolic import memory, processes
from qswm_hybrid.envs.transmon import transmon
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import parse_settings


class Task(NamedTuple):
    """A generator, whose keyword arguments are the task's keys and arrive as text, and a line about
    it.

    A task that is an env has `collect_named` for its generator, and the env's keys.
    """

    generator: Callable[..., Trajectories | Records]
    description: str


_WORLDS = {
    "key-door": "A partly observed grid with a key, a door and a goal",
    "machine": "A random finite-state machine",
    "tic-tac-toe": "Tic-tac-toe against a random player",
    "registers": "A register machine whose instructions are the actions",
    "particles": "A chain of particles with a conserved energy",
    "qubit": "Steering a damped qubit, seen through shots",
    "bell": "Preparing a Bell pair with noisy gates, seen through shots",
}
_SPINS = "sites, dt, damping, shots, episodes, steps, seed"
TASKS = {
    "eca": Task(
        eca, "Elementary cellular automaton on a ring (rule, cells, steps, episodes, density, seed)"
    ),
    "life": Task(life, "Conway's Life on a torus (size, steps, episodes, density, seed)"),
    "clock": Task(
        processes.clock,
        "The probability clock: one qubit, but no finite HMM (episodes, steps, seed)",
    ),
    "renewal": Task(
        processes.renewal,
        "Runs of ticks that a qutrit follows to any age, but no finite HMM (episodes, steps, seed)",
    ),
    "four-symbol": Task(
        processes.four_symbol, "A qubit measured along Z or X at random (episodes, steps, seed)"
    ),
    "six-symbol": Task(
        processes.six_symbol, "A qubit measured along Z, X or Y at random (episodes, steps, seed)"
    ),
    "hmm": Task(
        processes.random_hmm,
        "A random hidden Markov model (states, symbols, model, episodes, steps, seed)",
    ),
    "tiger": Task(processes.tiger, "The tiger POMDP under random actions (episodes, steps, seed)"),
    "recall": Task(
        memory.recall, "Recall a cue when asked, after a delay (delay, cues, episodes, seed)"
    ),
    "permutations": Task(
        memory.permutations,
        "Follow shuffled items (group, model, moves, test_moves, episodes, seed)",
    ),
    "peres-mermin": Task(
        memory.peres_mermin, "Two qubits under nine measurements (episodes, steps, seed)"
    ),
    "oscillator": Task(
        series.oscillator,
        "A driven Duffing oscillator (stiffening, noise, missing, episodes, steps, seed)",
    ),
    "henon": Task(series.henon, "Hénon's chaotic map (a, b, noise, steps, seed)"),
    "lorenz": Task(series.lorenz, "Lorenz's chaotic flow (rho, interval, noise, steps, seed)"),
    "mackey-glass": Task(
        series.mackey_glass, "A chaotic delay equation (delay, interval, noise, steps, seed)"
    ),
    "narma": Task(series.narma, "A driven series with a long memory (order, noise, steps, seed)"),
    "ball": Task(
        ball,
        "A bouncing ball in frames of 32 x 32 bytes (size, radius, speed, episodes, steps, seed)",
    ),
    "ising": Task(
        partial(spins.chain, "ising"), f"Transverse-field Ising chain (coupling, field, {_SPINS})"
    ),
    "heisenberg": Task(
        partial(spins.chain, "heisenberg"),
        f"Heisenberg chain in a field (coupling, field, {_SPINS})",
    ),
    "circuit": Task(spins.circuit, f"Qubits whose actions are H, T and CNOT gates ({_SPINS})"),
    "ramsey": Task(
        ramsey,
        "Lab records of idling qubits, for lindblad (qubits, shift, duration, times, shots, seed)",
    ),
    "transmon": Task(
        transmon,
        "Lab records of a transmon under random pulses (device, pulses, longest, shots, seed)",
    ),
    **{
        name: Task(collect_named, f"{line} ({', '.join([*keys_of(name), *KEYS])})")
        for name, line in _WORLDS.items()
    },
    "gym": Task(
        collect_named,
        f"Any Gymnasium env, as in gym:Pendulum-v1:g=9 (its own settings, {', '.join(KEYS)})",
    ),
}


def require_env(name: str | None) -> None:
    """Refuse a policy for anything but a task that is an env."""
    if name not in ("gym", *_WORLDS):
        raise QSWMError(f"policy applies only to gym:ID and to the worlds {', '.join(_WORLDS)}.")


def keys_of_task(source: str) -> list[str]:
    """The keys of a built-in task. A file has none."""
    task = TASKS.get(source.partition(":")[0])
    if task and task.generator is collect_named:
        return [*keys_of(source), *KEYS]
    return list(inspect.signature(task.generator).parameters) if task else []


def generate(
    source: str, name: str, settings: str, policy: Policy | None
) -> Trajectories | Records:
    """The data of the task that `source` spells out, with its `name` and its `settings`."""
    if name not in TASKS:
        raise QSWMError(f"No file is named {source!r}. {unknown('task', name, TASKS)}")
    generator = TASKS[name].generator
    data = (
        generator(source, policy)
        if generator is collect_named
        else generator(**parse_settings(settings, source))
    )
    data.name = source
    return data
