"""Batched twins of Gymnasium's Pendulum and CartPole, which read their constants from the env."""

from abc import abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from pydantic import PositiveFloat

from qswm_hybrid.envs.gym.base import Move, World
from qswm_hybrid.support.settings import Settings


class Twin(World):
    """The rules of one of Gymnasium's envs.

    `Adjustments` are its attributes and starts that a name may set.
    """

    Adjustments: ClassVar[type[Settings]]

    def __init__(self, env: Any, options: dict[str, float], steps: int) -> None:
        self.env, self.options, self.steps = env, options, steps
        self.observation_space, self.action_space = env.observation_space, env.action_space

    @staticmethod
    @abstractmethod
    def adjust(env: Any, settings: dict[str, float]) -> dict[str, float]:
        """Set the constants of `env`, and return the options of `reset` that set its starts."""


class Pendulum(Twin):
    """A state is (angle from upright, angular velocity).

    The env's own integrator keeps the energy only roughly.
    """

    shifts = {"fast": {"speed": 4.0}, "gravity": {"g": 12.0}, "heavy": {"m": 1.3}}  # noqa: RUF012

    class Adjustments(Settings):
        g: float = 10.0
        m: PositiveFloat = 1.0
        l: PositiveFloat = 1.0  # noqa: E741
        speed: PositiveFloat = 1.0  # the most that a start has

    @staticmethod
    def adjust(env: Any, settings: dict[str, float]) -> dict[str, float]:
        env.g, env.m, env.l = settings["g"], settings["m"], settings["l"]
        return {"y_init": settings["speed"]}

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        high = np.array([np.pi, self.options.get("y_init", 1.0)])
        return rng.uniform(-high, high, (count, 2))

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        env, (angle, speed) = self.env, states.T
        torque = actions[:, 0].clip(-env.max_torque, env.max_torque)
        wrapped = angle - 2 * np.pi * np.rint(angle / (2 * np.pi))
        rewards = -(wrapped**2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = (
            speed + (1.5 * env.g / env.l * np.sin(angle) + 3 / (env.m * env.l**2) * torque) * env.dt
        )
        speed = speed.clip(-env.max_speed, env.max_speed)
        return np.array([angle + speed * env.dt, speed]).T, rewards, np.zeros(len(states), bool)

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        angle, speed = states.T
        return np.column_stack([np.cos(angle), np.sin(angle), speed]).astype(np.float32)

    def conserved(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        env, (height, _, speed) = self.env, np.moveaxis(np.asarray(observations, float), -1, 0)
        return {"energy": env.m * env.l * (env.l * speed**2 / 6 + env.g * (1 + height) / 2)}


class CartPole(Twin):
    """A state is (position, velocity, angle, angular velocity).

    `success` is that the pole hasn't fallen.
    """

    shifts = {"wide": {"spread": 0.12}, "long": {"length": 0.75}, "weak": {"force_mag": 7.0}}  # noqa: RUF012

    class Adjustments(Settings):
        gravity: float = 9.8
        masscart: PositiveFloat = 1.0
        masspole: PositiveFloat = 0.1
        length: PositiveFloat = 0.5
        force_mag: PositiveFloat = 10.0
        spread: PositiveFloat = 0.05  # the most that any entry of a start has

    @staticmethod
    def adjust(env: Any, settings: dict[str, float]) -> dict[str, float]:
        for name in settings.keys() - {"spread"}:
            setattr(env, name, settings[name])
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
        return {"low": -settings["spread"], "high": settings["spread"]}

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(
            self.options.get("low", -0.05), self.options.get("high", 0.05), (count, 4)
        )

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        env, (position, velocity, angle, spin) = self.env, states.T
        cos, sin = np.cos(angle), np.sin(angle)
        push = (
            env.force_mag * (2.0 * actions - 1) + env.polemass_length * spin**2 * sin
        ) / env.total_mass
        turn = (env.gravity * sin - cos * push) / (
            env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
        )
        new_velocity = velocity + env.tau * (
            push - env.polemass_length * turn * cos / env.total_mass
        )
        new_spin = spin + env.tau * turn
        if env.kinematics_integrator != "euler":
            velocity, spin = new_velocity, new_spin
        after = np.array(
            [position + env.tau * velocity, new_velocity, angle + env.tau * spin, new_spin]
        ).T
        fallen = self._fallen(after)
        return (
            after,
            np.where(fallen, -1.0, 0.0) if env._sutton_barto_reward else np.ones(len(states)),
            fallen,
        )

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return states.astype(np.float32)

    def facts(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"success": ~self._fallen(states)}

    def _fallen(self, states: np.ndarray) -> np.ndarray:
        return (abs(states[:, 0]) > self.env.x_threshold) | (
            abs(states[:, 2]) > self.env.theta_threshold_radians
        )


TWINS: dict[type, type[Twin]] = {PendulumEnv: Pendulum, CartPoleEnv: CartPole}


class Adjusted(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """An env that has a twin, with constants or starts that its own constructor doesn't take."""

    def __init__(self, env: gymnasium.Env, **settings: Any) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, **settings)
        gymnasium.Wrapper.__init__(self, env)
        twin = TWINS[type(env.unwrapped)]
        self.settings = settings
        self.options = twin.adjust(env.unwrapped, twin.Adjustments(**settings).model_dump())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=self.options | (options or {}))
