"""Worlds with exact dynamics, as batched generators and Gymnasium envs.

Importing this package registers the envs, as in `gymnasium.make("qswm/Ising-v0", sites=6)`.
"""

from typing import Any

import gymnasium

# For each name, the class as "module:Class" within this package, and its fixed arguments.
ENVS: dict[str, tuple[str, dict[str, Any]]] = {
    "Ising-v0": ("physics.spins:SpinsEnv", {"kind": "ising"}),
    "Heisenberg-v0": ("physics.spins:SpinsEnv", {"kind": "heisenberg"}),
    "Circuit-v0": ("physics.spins:SpinsEnv", {"kind": "circuit", "sites": 3}),
    "KeyDoor-v0": ("symbolic.games:make_key_door", {}),
    "Machine-v0": ("symbolic.games:make_machine", {}),
    "TicTacToe-v0": ("symbolic.games:make_tic_tac_toe", {}),
    "Registers-v0": ("symbolic.games:make_registers", {}),
    "Particles-v0": ("physics.particles:make", {}),
    "Qubit-v0": ("physics.measured:make_qubit", {}),
    "Bell-v0": ("physics.measured:make_bell", {}),
}

for _name, (_location, _arguments) in ENVS.items():
    gymnasium.register(f"qswm/{_name}", f"{__name__}.{_location}", kwargs=_arguments)
