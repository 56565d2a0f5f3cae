"""The means against QuTiP's solver, and the Jacobian against differences."""

import numpy as np
import pandas as pd
import pytest
import qutip

from qswm_hybrid.data import Records
from qswm_hybrid.estimation.parts import entries_of
from qswm_hybrid.lindblad.design import RecordDesign, blocks_of
from qswm_hybrid.lindblad.plan import Plan
from qswm_hybrid.lindblad.structure import Structure

PAULIS = {"I": qutip.qeye(2), "X": qutip.sigmax(), "Y": qutip.sigmay(), "Z": qutip.sigmaz()}
AXES = {"0": "+Z", "1": "-Z", "+": "+X", "-": "-X", "r": "+Y", "l": "-Y"}
JUMPS = {
    "damping": qutip.destroy(2),
    "dephasing": PAULIS["Z"] / np.sqrt(2),
    "excitation": qutip.create(2),
}
CIRCUITS = {
    "{}": [],
    "Gx:0Gt:1": ["x", "t"],
    "Gx:0(Gcnot:1:0Gt:1)^2": ["x", "cnot", "t", "cnot", "t"],
}
GATES = {
    "x": (qutip.gates.rx(np.pi / 2), [0]),
    "t": (qutip.gates.t_gate(), [1]),
    "cnot": (qutip.gates.cnot(), [1, 0]),
}
STRUCTURES = {
    "three qubits": {"qubits": 3, "terms": ("ZII", "IXI", "IIY", "XYI", "ZIZ")},
    "gates": {"qubits": 2, "terms": ("ZI", "IX", "ZZ"), "tilted": True},
    "three classical levels": {
        "qubits": 2,
        "terms": ("ZI", "XI", "ZZ"),
        "hidden_levels": 3,
        "environment": "classical",
    },
    "quantum": {"qubits": 1, "terms": ("X", "Z"), "hidden_levels": 2, "environment": "quantum"},
}


def random_case(name):
    structure, rng = Structure(noise=tuple(JUMPS), **STRUCTURES[name]), np.random.default_rng(0)
    weights = structure.weights(rng.uniform(0.02, 0.3, structure.size))
    weights["flips"][0] = 3
    weights["noise"] /= 10
    table = {
        "prepare": ["".join(rng.choice(list(AXES), structure.qubits)) for _ in range(3)] * 3,
        "gates": np.repeat(list(CIRCUITS), 3) if structure.tilted else "",
        "time": rng.choice([0, 0.7, 3.1, 6], 9),
        "observable": [
            "".join(rng.choice(list("IXYZ"), structure.qubits, p=[0.1, 0.3, 0.3, 0.3]))
            for _ in range(9)
        ],
    }
    return structure, entries_of(structure.parts(weights)), Records(pd.DataFrame(table))


def design_of(structure, records):
    plan = Plan(records, {}, 1)
    return RecordDesign(structure, plan, blocks_of(structure, plan))


def turned(operator, axes, angles):
    for axis, angle in zip(axes, angles, strict=False):
        operator = operator.transform((-0.5j * angle * PAULIS[axis]).expm())
    return operator


def equation(structure, weights, on):
    qubits, levels = structure.qubits, structure.hidden_levels
    words = [qutip.tensor([PAULIS[letter] for letter in term]) for term in structure.terms]
    hamiltonian = sum(
        weight * on(word, range(qubits))
        for weight, word in zip(weights["terms"], words, strict=True)
    )
    jumps = [
        np.sqrt(weights["noise"][kind, qubit]) * on(JUMPS[name], [qubit])
        for kind, name in enumerate(structure.noise)
        for qubit in range(qubits)
    ]
    for index, word in enumerate(structure.shifted if levels > 1 else ()):
        qubit, shifts = word.index(word.strip("I")), np.r_[0, weights["shifts"][:, index]]
        offsets = qutip.Qobj(np.diag(shifts - shifts @ weights["populations"][:, qubit]))
        hamiltonian += on(PAULIS[word.strip("I")] & offsets, [qubit, qubits + qubit])
    for qubit, rate in enumerate(weights["switching"]):
        for new, old in np.ndindex(levels, levels):
            jump = on(qutip.projection(levels, new, old), [qubits + qubit])
            jumps.append(np.sqrt(rate * weights["populations"][new, qubit]) * jump)
    for qubit, (exchange, own) in enumerate(
        zip(weights["exchanges"], weights["detunings"], strict=True)
    ):
        pair = exchange * ((PAULIS["X"] & PAULIS["X"]) + (PAULIS["Y"] & PAULIS["Y"])) / 2
        hamiltonian += on(pair + own * (PAULIS["I"] & PAULIS["Z"]), [qubit, qubits + qubit])
    return hamiltonian, jumps


def by_mesolve(structure, entries, records):
    weights = structure.weights(entries)
    hidden = [qutip.Qobj(np.diag(chances)) for chances in weights["populations"].T]
    dims = [2] * structure.qubits + [structure.hidden_levels] * len(hidden)

    def on(operator, sites):
        return qutip.expand_operator(operator, dims, list(sites))

    def evolved(rho, time):
        options = {"atol": 1e-13, "rtol": 1e-12, "method": "vern9"}
        return (
            qutip.mesolve(hamiltonian, rho, [0, time], jumps, options=options).states[-1]
            if time
            else rho
        )

    hamiltonian, jumps = equation(structure, weights, on)
    for prepare, circuit, time, observable in zip(
        records.prepare, records.circuits, records.time, records.observable, strict=True
    ):
        states, effects = [], []
        for qubit, (flip, zero, one) in enumerate(weights["flips"][1].T):
            sign, axis = AXES[prepare[qubit]]
            states.append(
                turned(
                    1 + int(f"{sign}1") * (1 - 2 * flip) * PAULIS[axis],
                    "ZXY",
                    weights["phases"][:, qubit],
                )
            )
            read = turned(PAULIS[observable[qubit]], "YX", -weights["tilts"][::-1, qubit])
            effects.append(
                PAULIS["I"] if observable[qubit] == "I" else (1 - zero - one) * read + (one - zero)
            )
        rho = qutip.tensor(*states, *hidden) / 2**structure.qubits
        for gate in CIRCUITS[circuit]:
            rho = evolved(on(*GATES[gate]) * rho * on(*GATES[gate]).dag(), 1)
        yield qutip.expect(
            on(qutip.tensor(effects), range(structure.qubits)), evolved(rho, time)
        ).real


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_means_are_those_of_mesolve(name):
    structure, entries, records = random_case(name)
    expected = list(by_mesolve(structure, entries, records))
    assert np.std(expected) > 0.01
    np.testing.assert_allclose(
        design_of(structure, records).predict(entries), expected, atol=1e-10, rtol=0
    )


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_jacobian_is_that_of_the_means(name):
    structure, entries, records = random_case(name)
    design = design_of(structure, records)
    steps = 1e-5 * np.eye(len(entries))
    differences = [
        (design.predict(entries + step) - design.predict(entries - step)) / 2e-5 for step in steps
    ]
    np.testing.assert_allclose(design.jacobian(entries), np.transpose(differences), atol=1e-6)


def test_critical_damping_which_has_no_eigenbasis():
    structure, time = Structure(qubits=1, terms=("X",), noise=("dephasing",)), np.linspace(0, 8, 9)
    weights = structure.weights(np.zeros(structure.size))
    weights["terms"][:], weights["noise"][:], weights["flips"][0] = 0.25, 1, 1
    entries = entries_of(structure.parts(weights))
    design = design_of(
        structure, Records(pd.DataFrame({"prepare": "0", "time": time, "observable": "Z"}))
    )
    np.testing.assert_allclose(
        design.predict(entries), (1 + time / 2) * np.exp(-time / 2), atol=1e-9, rtol=0
    )
    by_drive = -(time**2 + time**3 / 6) * np.exp(-time / 2)
    np.testing.assert_allclose(design.jacobian(entries)[:, 0], by_drive, atol=1e-4)
