"""The qubits of a device that a circuit is given, and its gates as they run there.

Each part of a program, such as a step, is routed and scheduled by itself, and leaves every wire on
the qubit where it was. So a step is the same wherever it stands in a rollout, and the fused
simulator can carry a state through the very gates that Aer and a sampler are sent.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import rustworkx
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import CircuitInstruction, ParameterVector
from qiskit.providers import BackendV2
from qiskit.transpiler import (
    CouplingMap,
    InstructionProperties,
    PassManager,
    Target,
    TranspilerError,
    passes,
)
from qiskit_aer.noise import NoiseModel

from qswm_hybrid.circuits.program.gates import JOINED, Instruction, Program, renumbered
from qswm_hybrid.circuits.simulators.translation import (
    OPERATIONS,
    calibrating,
    circuit_cost,
    folded_pairs,
    qiskit_circuit,
    translated_once,
)
from qswm_hybrid.support.errors import QSWMError

_MOST_VISITS = 10**6  # of the search for qubits that need no swaps


class Part(NamedTuple):
    """Some gates as they run, with their parameters, and the wire that each wire ends on."""

    circuit: QuantumCircuit
    slots: ParameterVector
    ends: list[int]


class Chip:
    """The connected qubits of a backend or a noise model that suit the gates of `program` best.

    Attributes:
        qubits: the device's qubit for each wire.
        whole: the gates of the device.
        is_coupled: whether the device has gates on some pairs only.
    """

    def __init__(self, device: NoiseModel | BackendV2, program: Program) -> None:
        self.device = device
        self.whole = _target_of(device, program.wires)
        if program.wires > (size := self.whole.num_qubits or program.wires):
            name = getattr(device, "name", "the noise model's device")
            raise QSWMError(f"The circuit needs {program.wires} qubits, and {name} has {size}.")
        self.is_coupled = size > 1 and self.whole.build_coupling_map() is not None
        try:
            self.qubits = (
                _best_qubits(self.whole, program) if self.is_coupled else [*range(program.wires)]
            )
        except TranspilerError as error:
            raise QSWMError(
                f"The device has no {program.wires} connected qubits for the circuit: {error}"
            ) from error
        self._target = (
            self.whole if not self.is_coupled else only(self.whole, self.qubits, renumber=True)
        )
        self._parts: dict[Any, Part] = {}

    def cost(self, program: Program) -> dict[str, int]:
        """Give `Program.cost` of the device's gates, with the swaps of their routing."""
        return circuit_cost(self.circuit(program), program.wires)

    def circuit(self, program: Program) -> QuantumCircuit:
        """Give `program` on the device's qubits, in parameters `x`, with a barrier after a part."""
        slots = ParameterVector("x", program.slots)
        width = self.whole.num_qubits if self.is_coupled else program.wires
        circuit = QuantumCircuit(QuantumRegister(width, "q"), ClassicalRegister(program.bits, "c"))
        unwritten, ends = list(circuit.clbits), list(range(program.wires))
        for instructions in filter(None, program.parts()):
            own, sources = renumbered(instructions)
            part = self.part(own, program.ancillas, program.folds, bool(program.starts))
            values = dict(zip(part.slots, (slots[source] for source in sources), strict=True))
            bits = [unwritten.pop() for _ in part.circuit.clbits][::-1]
            gates = part.circuit.assign_parameters(values, strict=False)
            circuit.compose(gates, self.qubits, bits, inplace=True, copy=False)
            circuit.barrier(self.qubits)
            ends = part.ends
        for wire in program.measured:
            circuit.measure(self.qubits[ends[wire]], unwritten.pop())
        return calibrating(circuit, program.calibrates)

    def part(
        self, instructions: tuple[Instruction, ...], ancillas: int, folds: int, returns: bool = True
    ) -> Part:
        """Route and schedule some gates on the chip's own wires.

        Args:
            instructions: with slots that count from 0.
            ancillas, folds: as in `Program`.
            returns: whether every wire must end where it began.
        """
        key = instructions, ancillas, folds, returns
        return translated_once(self._parts, key, lambda _: self._transpiled(*key))

    def _transpiled(
        self, instructions: tuple[Instruction, ...], ancillas: int, folds: int, returns: bool
    ) -> Part:
        program, target = Program(len(self.qubits), instructions, ()), self._target
        slots = ParameterVector("part", program.slots)
        circuit, ends = qiskit_circuit(program, slots), list(range(program.wires))
        options = {"target": target, "optimization_level": 0, "seed_transpiler": 0}
        try:
            if self.is_coupled and program.wires > 1:
                circuit, ends = _routed(circuit, target.build_coupling_map(), ancillas, returns)
            circuit = transpile(circuit, **options)
            if any(each.name.endswith(JOINED) for each in instructions):
                circuit = passes.Optimize1qGatesDecomposition(target=target)(circuit)
            circuit = folded_pairs(circuit, folds)
            if self.is_coupled and target.dt and "delay" in target:
                circuit = transpile(circuit, scheduling_method="alap", **options)
        except TranspilerError as error:
            raise QSWMError(
                f"The circuit can't be written in the gates of the device or its noise: {error}"
            ) from error
        # an expression in every angle, which Aer would work out in Python for each row
        circuit.global_phase = 0
        return Part(circuit, slots, ends)


def only(target: Target, qubits: Sequence[int], renumber: bool) -> Target:
    """Keep the gates on these qubits, under their own numbers or under their places in the list."""
    place = {qubit: index if renumber else qubit for index, qubit in enumerate(qubits)}
    result = Target(
        num_qubits=len(qubits) if renumber else target.num_qubits,
        dt=target.dt,
        qubit_properties=None if renumber else target.qubit_properties,
        **vars(target.timing_constraints()),
    )
    for name in sorted(OPERATIONS.keys() & target.operation_names):
        own = {
            on and tuple(place[qubit] for qubit in on): InstructionProperties(
                # Scheduling needs every duration and Aer every error, and devices leave out some.
                getattr(known, "duration", None) or 0.0,
                getattr(known, "error", None) or 0.0,
            )
            for on, known in target[name].items()
            if place.keys() >= set(on or ())
        }
        if own:
            result.add_instruction(target.operation_from_name(name), own)
    return result


def _best_qubits(target: Target, program: Program) -> list[int]:
    """Let Qiskit find the qubits with the least error, where possible without a swap."""
    probe = QuantumCircuit(program.wires)
    graph = rustworkx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(program.wires))
    for each in program.instructions:
        if len(each.wires) == 2:
            probe.cz(*each.wires)
            graph.add_edge(each.wires[0], each.wires[1], None)
        else:
            probe.x(each.wires)
    # Another part may couple what this program doesn't, so the qubits must all be connected.
    for groups in pairwise(sorted(map(sorted, rustworkx.connected_components(graph)))):
        link = [min(group, key=graph.degree) for group in groups]
        probe.cz(*link)
        graph.add_edge(link[0], link[1], None)
    probe.measure_all()
    search = passes.VF2Layout(target=target, seed=-1, call_limit=_MOST_VISITS, max_trials=-1)
    if qubits := _laid_out(search, probe):
        return qubits
    qubits = _laid_out(passes.DenseLayout(target=target), probe)
    couplings = only(target, qubits, renumber=True).build_coupling_map()
    couplings.make_symmetric()
    order = _laid_out(
        passes.SabreLayout(couplings, seed=0, swap_trials=8, layout_trials=8, skip_routing=True),
        probe,
    )
    return [qubits[place] for place in order]


def _laid_out(search: Any, circuit: QuantumCircuit) -> list[int]:
    manager = PassManager([search])
    manager.run(circuit)
    layout = manager.property_set["layout"]
    return [] if layout is None else [layout[qubit] for qubit in circuit.qubits]


def _routed(
    circuit: QuantumCircuit, couplings: CouplingMap, ancillas: int, returns: bool
) -> tuple[QuantumCircuit, list[int]]:
    """Add the swaps that the couplings need. Also give the wire that each wire ends on."""
    routed = passes.SabreSwap(couplings, "decay", seed=0, trials=8)(circuit)
    holds = list(range(circuit.num_qubits))
    for each in routed.data:
        if each.name == "swap":
            first, second = (routed.find_bit(qubit).index for qubit in each.qubits)
            holds[first], holds[second] = holds[second], holds[first]
    if not returns:
        return routed, [holds.index(wire) for wire in range(len(holds))]
    graph = couplings.graph.to_undirected(multigraph=False)
    for pair in rustworkx.graph_token_swapper(graph, dict(enumerate(holds)), trials=4, seed=0):
        routed.swap(*pair)
    # What an earlier part left on an ancilla would otherwise leak out through a noisy swap.
    swapped = {qubit for each in routed.get_instructions("swap") for qubit in each.qubits}
    reset = {each.qubits[0] for each in circuit.get_instructions("reset")}
    for qubit in routed.qubits[:ancillas]:
        if qubit in swapped - reset:
            routed.data.insert(0, CircuitInstruction(OPERATIONS["reset"], [qubit]))
    return routed, sorted(holds)


def _target_of(device: NoiseModel | BackendV2, wires: int) -> Target:
    if isinstance(device, BackendV2):
        return device.target
    if not isinstance(device, NoiseModel):
        raise QSWMError(
            f"Qiskit's noise must be a backend or a NoiseModel, not a {type(device).__name__}."
        )
    # A model from `NoiseModel.from_backend` keeps its device here, to time the delays.
    for relaxation in device._custom_noise_passes:
        if (target := getattr(relaxation, "_target", None)) is not None:
            return target
    names = OPERATIONS.keys() & {*device.basis_gates, "reset", "measure"}
    # A model lists cx by default. Left perfect, it would stand in for the gate that has the errors.
    entanglers = {name for name in names - {"swap"} if OPERATIONS[name].num_qubits == 2}
    if faulty := entanglers & {*device.noise_instructions}:
        names -= entanglers - faulty
    basis = sorted(names)
    if couplings := _couplings(device):
        return Target.from_configuration(basis, coupling_map=CouplingMap(couplings))
    return Target.from_configuration(basis, num_qubits=wires)


def _couplings(noise: NoiseModel) -> list[tuple[int, ...]]:
    """The coupled pairs, if `noise` describes a device: it gives errors to named pairs, and to each
    of their qubits.

    A two-qubit gate on any other pair would run without error, where the device needs swaps.
    """
    errors = noise.to_dict()["errors"]
    everywhere = [
        name for error in errors if "gate_qubits" not in error for name in error["operations"]
    ]
    if any(name in OPERATIONS and OPERATIONS[name].num_qubits == 2 for name in everywhere):
        return []
    places = {tuple(qubits) for error in errors for qubits in error.get("gate_qubits", [])}
    pairs: list[tuple[int, ...]] = sorted(place for place in places if len(place) == 2)
    return pairs if all((qubit,) in places for pair in pairs for qubit in pair) else []
