"""Worlds of symbols in which an agent plays for rewards."""

from typing import Annotated

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from pydantic import Field, NonNegativeInt, PositiveInt

from qswm_hybrid.envs.gym.base import Move, World, env_maker
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked

FLOOR, WALL, KEY, DOOR, GOAL = range(5)
CARRIED = 2

Side = Annotated[int, Field(ge=3, le=100)]


class KeyDoor(World):
    """A room of `width` by `height` cells, with the key in one of its two left corners (k), and a
    passage behind D.

        #######
        #k..#.#
        #...D.#
        #k..#G#
        #######

    The agent starts anywhere in the room but on the key. Actions move up, right, down and left. It
    sees what is next to it in those four directions (floor, wall, key, door, goal), and whether it
    carries the key. Reaching G pays 1 and ends the episode. A state is (cell, key): cells count
    along the rows, and the key is 0 in the upper corner, 1 in the lower, and 2 once carried.
    """

    @checked
    def __init__(
        self, *, width: Side = 3, height: Side = 3, time_limit: PositiveInt | None = None
    ) -> None:
        self.observation_space, self.action_space = MultiDiscrete([5, 5, 5, 5, 2]), Discrete(4)
        self.steps = time_limit or 8 * width * height
        grid = np.full((height + 2, width + 4), WALL)
        cells = np.arange(grid.size).reshape(grid.shape)
        grid[1:-1, 1 : width + 1] = grid[1:-1, -2] = FLOOR
        grid[(height + 1) // 2, width + 1], grid[height, -2] = DOOR, GOAL
        self._columns, self._goal = grid.shape[1], cells[height, -2]
        self._room, self._corners = cells[1:-1, 1 : width + 1].ravel(), cells[[1, height], 1]
        self._directions = np.array([-self._columns, 1, self._columns, -1])
        self._maps = np.tile(grid.ravel(), (3, 1))  # for each place of the key
        self._maps[[0, 1], self._corners] = KEY

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        key, place = rng.integers(2, size=count), rng.integers(len(self._room) - 1, size=count)
        place += self._room[place] >= self._corners[key]  # skip the key's cell
        return np.column_stack([self._room[place], key])

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        cell, key = states.T
        target = cell + self._directions[actions]
        ahead = self._maps[key, target]
        stays = (ahead == WALL) | ((ahead == DOOR) & (key != CARRIED)) | (cell == self._goal)
        after = np.column_stack(
            [np.where(stays, cell, target), np.where(ahead == KEY, CARRIED, key)]
        )
        return after, (ahead == GOAL).astype(float), after[:, 0] == self._goal

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cell, key = states[:, :1], states[:, 1:]
        return np.hstack([self._maps[key, cell + self._directions], key == CARRIED])

    def facts(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"success": states[:, 0] == self._goal}

    def hidden(self, states: np.ndarray) -> dict[str, np.ndarray]:
        row, column = np.divmod(states[:, 0], self._columns)
        return {"row": row - 1, "column": column - 1, "key": states[:, 1]}


make_key_door = env_maker(KeyDoor)


_DRAWS = 1000


def _identified(transitions: np.ndarray, outputs: np.ndarray, window: int) -> bool:
    """Whether no two runs with the same `window` outputs, and the same inputs between them, end in
    different states.
    """
    alike = (outputs[:, None] == outputs) & ~np.eye(len(outputs), dtype=bool)
    confused = alike
    for _ in range(window - 1):
        first, second = confused.nonzero()
        confused = np.zeros_like(alike)
        confused[transitions[first], transitions[second]] = True
        confused &= alike
    return not confused.any()


class Machine(World):
    """A deterministic, strongly connected Moore machine, drawn from the seed `model`.

    The agent picks an input and sees the state's output. Entering state 0 from another pays 1, and
    nothing ends an episode. Machines are drawn until the last `window` outputs and the inputs
    between them always fix the state.

    Attributes:
        transitions: the next state, (states, inputs).
        outputs: what each state shows, (states,).
    """

    @checked
    def __init__(
        self,
        *,
        states: Annotated[int, Field(ge=2, le=256)] = 8,
        inputs: Annotated[int, Field(ge=2, le=16)] = 2,
        outputs: Annotated[int, Field(ge=2)] | None = None,
        window: Annotated[int, Field(ge=1, le=16)] = 4,
        model: NonNegativeInt = 0,
        time_limit: PositiveInt = 30,
    ) -> None:
        outputs = outputs or max(states // 2, 2)
        if outputs > states:
            raise QSWMError(f"outputs must be at most states={states}, not {outputs}.")
        self.observation_space = Discrete(outputs)
        self.action_space = Discrete(inputs)
        self.steps = time_limit
        rng = np.random.default_rng(model)
        for _ in range(_DRAWS):
            self.transitions = rng.integers(states, size=(states, inputs))
            # a cycle through every state makes the machine strongly connected
            tour = rng.permutation(states)
            self.transitions[tour, rng.integers(inputs, size=states)] = np.roll(tour, -1)
            self.outputs = rng.permutation(states) % outputs
            if _identified(self.transitions, self.outputs, window):
                return
        raise QSWMError(
            f"None of {_DRAWS} machines with states={states}, inputs={inputs} and "
            f"outputs={outputs} had its state fixed by the last window={window} observations. "
            "Raise outputs or window."
        )

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(len(self.outputs), size=(count, 1))

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        before = states[:, 0]
        after = self.transitions[before, actions]
        return (
            after[:, None],
            ((after == 0) & (before != 0)).astype(float),
            np.zeros(len(states), bool),
        )

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.outputs[states[:, 0]]

    def hidden(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"state": states[:, 0]}


make_machine = env_maker(Machine)


PLAYING, WON, LOST, DRAWN = range(4)
_REWARDS = np.array([0.0, 1.0, -1.0, 0.0])

# A set of cells is nine bits, so that each question about one is a look-up among the 512 sets.
_LINES = np.array([0o007, 0o070, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124])
_SETS = np.arange(512)[:, None]
_CELLS = _SETS >> np.arange(9) & 1
_HAS_LINE = (_SETS & _LINES == _LINES).any(1)
_FREE_COUNT = 9 - _CELLS.sum(1)
_FREE_FIRST = 1 << _CELLS.argsort(1, kind="stable")


class TicTacToe(World):
    """The agent marks a cell, 0 to 8 along the rows, and the opponent answers on a uniformly random
    free one.

    The agent moves first, and sees each cell as 0 (free), 1 (its own) or 2. A win pays 1, a draw 0
    and a loss -1. Marking a cell that is taken loses, and leaves the board as it was. A state is
    (own cells, other cells, result).
    """

    @checked
    def __init__(self, *, time_limit: PositiveInt = 5) -> None:
        self.observation_space = MultiDiscrete([3] * 9)
        self.action_space = Discrete(9)
        self.steps = time_limit

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.zeros((count, 3), np.int64)

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        own, other, before = states.T
        playing, mark = before == PLAYING, np.int64(1) << actions
        legal = playing & ((own | other) & mark == 0)
        own = own | mark * legal
        won, taken = _HAS_LINE[own], own | other
        free = _FREE_COUNT[taken]
        answer = _FREE_FIRST[taken, (rng.random(len(states)) * free).astype(np.int64)]
        other = other | answer * (legal & ~won & (free > 0))
        result = np.select(
            [~playing, won, ~legal | _HAS_LINE[other], free == 0],
            [before, WON, LOST, DRAWN],
            PLAYING,
        )
        return np.column_stack([own, other, result]), _REWARDS[result * playing], result != PLAYING

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _CELLS[states[:, 0]] + 2 * _CELLS[states[:, 1]]

    def facts(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"success": states[:, 2] == WON}


make_tic_tac_toe = env_maker(TicTacToe)


INCREMENT, ADD, ROTATE, CLEAR = range(4)


class Registers(World):
    """`registers` numbers modulo `modulus`, all seen, which start at random.

    Making each `target` pays 1 and ends.

    The instructions are r0 += 1; r0 += r1; (r0, r1, ...) = (r1, ..., r0); and r0 = 0. The last
    merges states, which no unitary step can do.
    """

    @checked
    def __init__(
        self,
        *,
        registers: Annotated[int, Field(ge=2, le=16)] = 2,
        modulus: Annotated[int, Field(ge=2, le=256)] = 5,
        target: NonNegativeInt = 3,
        time_limit: PositiveInt | None = None,
    ) -> None:
        if target >= modulus:
            raise QSWMError(f"target must be below modulus={modulus}, not {target}.")
        self.observation_space = MultiDiscrete([modulus] * registers)
        self.action_space = Discrete(4)
        self.registers, self.modulus, self.target = registers, modulus, target
        self.steps = time_limit or registers * (modulus + 5)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        states = np.full((count, self.registers), self.target)
        while (solved := self._solved(states)).any():
            states[solved] = rng.integers(self.modulus, size=(solved.sum(), self.registers))
        return states

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        columns = np.array(states.T, order="C")  # NumPy is slow along a short last axis
        columns[0] += (actions == INCREMENT) + (actions == ADD) * columns[1]
        columns[0] = columns[0] % self.modulus * (actions != CLEAR)
        after = np.where(actions == ROTATE, np.roll(columns, -1, axis=0), columns).T
        solved = self._solved(after)
        return after, solved.astype(float), solved

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return states.copy()

    def facts(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"success": self._solved(states)}

    def _solved(self, states: np.ndarray) -> np.ndarray:
        return np.all(states == self.target, axis=1)


make_registers = env_maker(Registers)
