"""Circuits as pyGSTi writes them, read into words in which a repeat stays a repeat.

circuit  = item* ["@(" qubit ("," qubit)* ")" ["@" occurrence]]
item     = (gate | "{}" | "(" item* ")" | "[" gate* "]") ["^" times]
gate     = ("G" name | "{" name "}") (";" argument)* (":" qubit)*
"""

import re
from collections.abc import Callable, Sequence

from qswm_hybrid.data.lab.words import (
    renumbered,
)
from qswm_hybrid.quantum.products import Repeat, Word, word_length
from qswm_hybrid.support.errors import QSWMError, located, unknown

MAX_NESTING = 16
MAX_GATES = 10**9

_QUBIT = r"(?:[QTLAD][a-z0-9_]*|[a-z0-9_]+)"
_GATE = rf"(?:G[a-z0-9_]+|\{{[a-z0-9_()]+\}})(?:;[a-z0-9_Q./-]+)*(?::{_QUBIT})*"
_TOKEN = re.compile(
    rf"(?:(?P<gate>{_GATE}|\[(?:{_GATE})*\])|(?P<close>\))|\{{\}})(?:\^(?P<times>[0-9]+))?|(?P<open>\()|[*~|]"
)
_REGISTER = re.compile(rf"\((\*|{_QUBIT}(?:,{_QUBIT})*)\)(?:@\w+)?")
_ENDS = re.compile(rf"^rho0(?::{_QUBIT})*|Mdefault(?::{_QUBIT})*$")


def shortened(text: str) -> str:
    """`text` in quotes, cut to what a message can show."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def parse_circuit(text: str, symbol: Callable[[str], int]) -> tuple[Word, tuple[str, ...] | None]:
    """Read a circuit's word, and the qubits after its @ if it names any.

    `symbol` numbers each gate or layer, given as it is written.

    >>> parse_circuit("Gx(GyGx)^1@(0)", ["Gx", "Gy"].index)
    ((0, 1, 0), ('0',))
    """
    written, at, suffix = text.partition("@")
    register = _REGISTER.fullmatch(suffix)
    if not written or (at and not register):
        raise QSWMError(
            "A circuit is gates, or {} for none, then perhaps qubits as in @(0,1), not "
            f"{shortened(text)}."
        )
    body, position = _ENDS.sub("", written), 0
    groups: list[list[int | Repeat]] = [[]]
    while position < len(body):
        if not (token := _TOKEN.match(body, position)):
            raise QSWMError(
                f"Can't read the circuit {shortened(text)} from {shortened(body[position:])} on."
            )
        position = token.end()
        if token["open"]:
            if len(groups) > MAX_NESTING:
                raise QSWMError(
                    f"Brackets may nest {MAX_NESTING} deep, and go deeper in {shortened(text)}."
                )
            groups.append([])
        elif token["close"] and len(groups) == 1:
            raise QSWMError(f"A ) has no ( in {shortened(text)}.")
        elif token["gate"] or token["close"]:
            items = groups.pop() if token["close"] else [symbol(token["gate"])]
            # int() refuses thousands of digits
            times = int(min(float(token["times"] or 1), MAX_GATES + 1))
            if times and items:
                groups[-1] += [Repeat(tuple(items), times)] if times > 1 else items
    if len(groups) > 1:
        raise QSWMError(f"A ( is never closed in {shortened(text)}.")
    word = tuple(groups[0])
    if word_length(word) > MAX_GATES:
        raise QSWMError(
            f"A circuit may have {MAX_GATES:,} gates, and {shortened(text)} repeats past that."
        )
    return word, tuple(register[1].split(",")) if register and register[1] != "*" else None


def written_parts(label: str) -> list[tuple[str, tuple[str, ...]]]:
    """The name and the qubits' names of each gate in a gate or a layer."""
    gates = [gate.split(":") for gate in re.findall(_GATE, label)]
    return [(name, tuple(qubits)) for name, *qubits in gates]


def gate_parts(label: str, qubits: int = 1) -> list[tuple[str, tuple[int, ...]]]:
    """Each gate of a label in `Counts.gates`, with its qubits' positions.

    One that names none acts on all `qubits`.

    >>> gate_parts("[Gxpi2:0Gypi2:1]"), gate_parts("Gx"), gate_parts("[]")
    ([('Gxpi2', (0,)), ('Gypi2', (1,))], [('Gx', (0,))], [])
    """
    return [(name, tuple(map(int, named or range(qubits)))) for name, named in written_parts(label)]


class Circuits:
    """Circuit texts as words over their gates and layers as written.

    `places` says where each is, for messages.
    """

    def __init__(
        self, texts: Sequence[str], lines: Sequence[int] | None = None, called: str = "Line"
    ) -> None:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise QSWMError('Circuits must be a list of texts, as in ["{}", "Gx(Gy)^4"].')
        self.places = (
            [f"{called} {n}" for n in lines]
            if lines
            else [f"Circuit {n + 1}" for n in range(len(texts))]
        )
        self.words: list[Word] = []
        self.register: tuple[str, ...] | None = None
        numbers: dict[str, int] = {}
        self._first_places: list[str] = []
        for text, place in zip(texts, self.places, strict=True):
            with located(place):
                word, register = parse_circuit(
                    text.strip(), lambda label: numbers.setdefault(label, len(numbers))
                )
                if register and (
                    len(set(register)) < len(register) or register != (self.register or register)
                ):
                    raise QSWMError(
                        "Every @ must list the same qubits, each once and in one order: "
                        f"{shortened(text)}."
                    )
            if register and not self.register:
                self.register, self._register_place = register, place
            self.words.append(word)
            self._first_places += [place] * (len(numbers) - len(self._first_places))
        self._parts = [written_parts(label) for label in numbers]
        named = self.register or {q for parts in self._parts for _, own in parts for q in own}
        self.named = tuple(sorted(named, key=lambda name: (len(name), name)))  # Q2 before Q10

    def qubit_names(self, qubits: int) -> tuple[str, ...]:
        """The name of the qubit at each position of a register of this size."""
        plain = tuple(map(str, range(qubits)))
        if not self.register and set(self.named) <= set(plain):
            return plain
        if len(self.named) != qubits:
            raise QSWMError(
                f"The outcomes are of {qubits} qubit(s), and the circuits act on "
                f"{', '.join(self.named)}."
            )
        return self.named

    def bit_order(self, qubits: int) -> tuple[str, ...]:
        """The name of the qubit of each bit of an outcome as written.

        Without an @, pyGSTi sorts names as texts.
        """
        names = self.qubit_names(qubits)
        return self.register or (
            names if all(name.isdigit() for name in names) else tuple(sorted(names))
        )

    def over(self, gates: Sequence[str] | None, qubits: int) -> tuple[tuple[str, ...], list[Word]]:
        """The labels, which are `gates` or else all that occur, and the words over indices into
        them.
        """
        names, order = self.qubit_names(qubits), self.bit_order(qubits)
        # A gate that names no qubits acts on the register as written, so it must name them once
        # they are reordered.
        return self._numbered(gates, names, () if order == names else order)

    def over_positions(self, qubits: int) -> tuple[tuple[str, ...], list[Word]]:
        """Like `over`, where the qubits can only be called 0, 1 and so on, in that order."""
        names = tuple(map(str, range(qubits)))
        if self.register not in (None, names):
            raise QSWMError(
                f"{self._register_place}: An @ must list the qubits as ({','.join(names)}), or be "
                "left out."
            )
        return self._numbered(None, names, ())

    def _numbered(
        self, gates: Sequence[str] | None, names: tuple[str, ...], unnamed: tuple[str, ...]
    ) -> tuple[tuple[str, ...], list[Word]]:
        labels = []
        for parts, place in zip(self._parts, self._first_places, strict=True):
            with located(place):
                labels.append(
                    label := _label([(name, named or unnamed) for name, named in parts], names)
                )
                if gates is not None and label not in gates:
                    raise unknown("gate", label, gates)
        onto = tuple(sorted(set(labels)) if gates is None else gates)
        return onto, renumbered(self.words, labels, onto)


def _label(parts: list[tuple[str, tuple[str, ...]]], names: tuple[str, ...]) -> str:
    used = [qubit for _, named in parts for qubit in named or names]
    if strangers := [qubit for qubit in used if qubit not in names]:
        raise QSWMError(
            f"A gate acts on qubit {strangers[0]}, and the register is ({','.join(names)})."
        )
    if len(set(used)) < len(used):
        raise QSWMError("A gate or a layer acts twice on one qubit.")
    placed = sorted(([names.index(qubit) for qubit in named], name) for name, named in parts)
    gates = "".join(":".join([name, *map(str, positions)]) for positions, name in placed)
    return gates if len(parts) == 1 else f"[{gates}]"


def parse_circuits(texts: Sequence[str], gates: Sequence[str], qubits: int = 1) -> list[Word]:
    """Each text as a word over indices into the labels `gates`. Any other gate is refused.

    >>> parse_circuits(["{}", "GyGx"], ["Gx", "Gy"])
    [(), (1, 0)]
    """
    return Circuits(texts).over(gates, qubits)[1]
