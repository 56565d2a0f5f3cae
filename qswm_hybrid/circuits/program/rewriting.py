"""Lists of gates that do the same as others: with fewer gates, or with more of their noise."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.program.gates import JOINED, Affine, GateList, Instruction, Program, bare

# The Bloch vector about which a gate turns. The fixed gates are half turns.
_AXES = {
    "h": (0.5**0.5, 0, 0.5**0.5),
    "x": (1, 0, 0),
    "rx": (1, 0, 0),
    "ry": (0, 1, 0),
    "rz": (0, 0, 1),
}


@lru_cache(maxsize=128)
def shortened(
    instructions: tuple[Instruction, ...], kept: Collection[int]
) -> tuple[Instruction, ...]:
    """Drop what does nothing, and join the neighbouring one-qubit gates on each wire.

    A gate does nothing if its control has just been reset. A reset does nothing if no gate follows
    it, unless its wire is one of those that are `kept`.
    """
    fresh, working = set[int](), []
    for each in instructions:
        controls = {"cx": each.wires[:1], "cz": each.wires}.get(each.name, ())
        if fresh.isdisjoint(controls):
            working.append(each)
            fresh = fresh | {*each.wires} if each.name == "reset" else fresh - {*each.wires}
    following: dict[int, str] = dict.fromkeys(kept, "measure")
    backwards = []
    for each in reversed(working):
        after = following.get(each.wires[0])
        if each.name == "reset" and after is None:
            continue
        joins = each.name in _AXES and after in _AXES
        backwards.append(each._replace(name=each.name + JOINED) if joins else each)
        following |= dict.fromkeys(each.wires, each.name)
    return tuple(reversed(backwards))


def _gates(instructions: tuple[Instruction, ...]) -> Iterator[list[Instruction]]:
    """Yield the instructions of each gate: one, or several that are joined."""
    waiting = defaultdict[int, list[Instruction]](list)
    for each in instructions:
        waiting[each.wires[0]].append(each)
        if not each.name.endswith(JOINED):
            yield waiting.pop(each.wires[0])


def folded(instructions: tuple[Instruction, ...], folds: int) -> GateList:
    """Run each gate an odd number of times, forth and back, which multiplies its noise.

    The inputs of the result are the angles of the given gates.
    """
    result, angles = list[Instruction](), list[Affine]()
    for gate in _gates(instructions):
        for turn in range(1 if gate[0].name in ("reset", "measure") else folds):
            sign = (-1) ** turn
            for place, (name, wires, slot) in enumerate(gate[::sign], 1):
                name = bare(name) + JOINED * (place < len(gate))
                result.append(Instruction(name, wires, None if slot is None else len(angles)))
                angles += [] if slot is None else [Affine(0.0, ((slot, sign),))]
    return GateList(tuple(result), tuple(angles))


def merged(program: Program, angles: Tensor) -> tuple[Program, Tensor]:
    """Multiply joined gates out, each run into one "u". The new angles have no gradient."""
    if not any(each.name.endswith(JOINED) for each in program.instructions):
        return program, angles
    table = angles.detach().cpu().double().numpy().T
    result, columns = [], list[np.ndarray]()
    for gate in _gates(program.instructions):
        name, wires, slot = gate[0]
        if len(gate) > 1:
            result.append(Instruction("u", wires, len(columns)))
            columns += _euler_angles(gate, table)
        else:
            result.append(Instruction(name, wires, None if slot is None else len(columns)))
            columns += [] if slot is None else [table[slot]]
    whole = replace(program, instructions=tuple(result), starts=(), idle=())
    return whole, torch.from_numpy(np.stack(columns, 1))


def _euler_angles(gate: list[Instruction], table: np.ndarray) -> list[np.ndarray]:
    """Give theta, phi and lambda of the product, from what it makes of |0>."""
    upper, lower = np.ones(table.shape[1], complex), np.zeros(table.shape[1], complex)
    for name, _, slot in gate:
        half = math.pi / 2 if slot is None else table[slot] / 2
        x, y, z = (-1j * np.sin(half) * part for part in _AXES[bare(name)])
        upper, lower = (
            (np.cos(half) + z) * upper + (x - 1j * y) * lower,
            (x + 1j * y) * upper + (np.cos(half) - z) * lower,
        )
    first, second = np.angle(upper), np.angle(lower)
    return [2 * np.arctan2(abs(lower), abs(upper)), second - first, -second - first]
