"""Each script of this folder runs with `--tiny`, and prints its tables."""

import os
import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
NOT_SCRIPTS = {"jitted.py", "panel_members.py", "running.py", "test_scripts.py"}
NOT_SCRIPTS |= {path.name for path in FOLDER.glob("challenger_*.py")}
PEERS = {"driven.py dynamiqs": "dynamiqs", "popgym_rewards.py": "popgym"}
NUMBER = r"-?\d[\d,.]*(?:e[-+]\d+)?"
# Each command, and pieces of what it prints. DATA is the folder of recorded data, and # a number.
RUNS = {
    "challengers.py": [
        "peres-mermin | merged hmm | # states | nll | # | #",
        "renewal | run-length recurrence | order # | tick_error | # | #",
        "Ising chain | lifted generator | # of 264 rates | nrmse@free | # | #",
        "transmon | Bloch equations | 8 parameters | rmse | # | #",
        "transmon | corrected Bloch equations | 16 parameters | rmse | # | #",
        "transmon | coupled modes | 11 parameters | rmse | # | #",
    ],
    "control.py": ["room | complex | cost ratio #", "ONNX error #"],
    "decisions.py": ["complex | # | # | # | # | #", "channel | # | # | # | # | #"],
    "devices.py speed": ["fused # s, Aer # s"],
    "devices.py henon": ["fused: #", "Aer: #"],
    "devices.py henon --window": ["fused: #", "Aer: #"],
    "devices.py memory measured hmms": ["recall: #", "exact: #", "0.001: #", "hmm:dim=4: #"],
    "devices.py mitigation": ["shots 4000, no noise: #", "readout=0.02: # # # #"],
    "driven.py everyday": ["kind=T1 hidden=# intervals=# held=#"],
    "driven.py aquila DATA/records": ["rmse=#"],
    "driven.py gates": ["infidelity=# on_truth=#"],
    "driven.py pairs": ["infidelity=# on_truth=#"],
    "driven.py tuning": ["infidelity=# settings="],
    "driven.py suggest": ["error_ratio=#"],
    "driven.py qutip": ["ours=# theirs=# ratio=# gap=#"],
    "driven.py dynamiqs": ["ours=# theirs=# ratio=# gap=#"],
    "driven.py grape": ["ours=#", "infidelity=#"],
    "identification_rival.py --data DATA": ["tanks | 0 | pennylane | # | #"],
    "intervals.py": ["1q-small: 100 circuits", "#% of the intervals held the truth"],
    "large_table.py": ["dates, numbers, labels | # | 8 | # | #", "5,000 | numbers | # | 8 | # | #"],
    "lattices.py": ["rule=30,cells=5,episodes=10 | pennylane | # of 9", "10 | constant | # of 9"],
    "lindblad.py intervals": ["shift 0.03: a hidden system in # of 1"],
    "lindblad.py idle DATA/records": ["chi-square #", "fitted up to 70: #"],
    "lindblad.py cliffords DATA/records": ["bias 0.1, hidden_levels=1: # s, kept 1; # #"],
    "memory.py": ["`lstm` | #", "model=9` | `pennylane:dim=2,recurrent=true` | #", "=4` | #"],
    "memory_qubits.py": ["| 2 | 15 | # | # | # | # | # | # | # | # |"],
    "mps.py": ["shots=1000 | # | #", "| 1 | # | # | # | # | # |", "| 4 | # | # | # | # |\n"],
    "panel.py": ["saturating 100 | 200 | classical | 0 | #", "classical: # of the ridge's error"],
    "panel.py --data DATA --members airline --tune": ["airline | # | classical | 0 | #"],
    "planning.py": ["key-door | true dynamics | #", "bell | pennylane | # | #"],
    "popgym_rewards.py": ["RepeatPreviousEasy | gru | recurrent | 0 | # | #"],
    "processes.py": ["six-symbol | # of 1 | # | # | # | # | # / # / #"],
    "processes.py renewal": ["Medians of 1 seed", "best hmm # #", "count table # #"],
    "simulators.py": ["ring of CRX", "| 3 | # | # |"],
    "spins.py": ["channel # # # # # #", "lifted ridge - - # #", "steady state # # # #"],
    "tomography.py DATA/device/rigetti_1q.txt --infidelities": ["qswm # (# to #); pyGSTi #"],
    "tomography.py DATA/device/rigetti_1q.txt": ["qswm # in # s; pyGSTi # in # s; ratio #"],
    "torch_layer.py": ["| 2 | 2 | # | # | # |"],
    "updates.py": ["| `classical` | # | # |", "| `mps` | # | # |"],
}


def test_every_script_has_a_run():
    scripts = {path.name for path in FOLDER.glob("*.py")} - NOT_SCRIPTS
    assert scripts == {command.split()[0] for command in RUNS}


@pytest.mark.parametrize("command", RUNS)
def test_a_tiny_run_prints_its_tables(command, monkeypatch, capsys):
    data = os.environ.get("QSWM_DATA", "")
    if "DATA" in command and not data:
        pytest.skip("QSWM_DATA doesn't name the folder of recorded data")
    if command in PEERS and not find_spec(PEERS[command]):
        pytest.skip(f"{PEERS[command]} isn't installed")
    script, *words = (word.replace("DATA", data) for word in command.split())
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [script, *words, "--tiny"])
    runpy.run_path(str(FOLDER / script), run_name="__main__")
    printed = re.sub(" +", " ", capsys.readouterr().out)
    for piece in RUNS[command]:
        assert re.search(NUMBER.join(map(re.escape, piece.split("#"))), printed), (piece, printed)
