"""Circuits as pyGSTi writes them, read into words in which a repeat stays a repeat.

circuit  = item* ["@(" qubit ("," qubit)* ")" ["@" occurrence]]
item     = (gate | "{}" | "(" item* ")" | "[" gate* "]") ["^" times]
gate     = ("G" name | "{" name "}") (";" argument)* (":" qubit)*
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from qswm_hybrid.quantum.products import Repeat, Word
from qswm_hybrid.support.errors import QSWMError

MAX_NESTING = 16
MAX_GATES = 10**9

_QUBIT = r"(?:[QTLAD][a-z0-9_]*|[a-z0-9_]+)"
_GATE = rf"(?:G[a-z0-9_]+|\{{[a-z0-9_()]+\}})(?:;[a-z0-9_Q./-]+)*(?::{_QUBIT})*"
_TOKEN = re.compile(
    rf"(?:(?P<gate>{_GATE}|\[(?:{_GATE})*\])|(?P<close>\))|\{{\}})(?:\^(?P<times>[0-9]+))?|(?P<open>\()|[*~|]"
)
_REGISTER = re.compile(rf"\((\*|{_QUBIT}(?:,{_QUBIT})*)\)(?:@\w+)?")
_ENDS = re.compile(rf"^rho0(?::{_QUBIT})*|Mdefault(?::{_QUBIT})*$")
_PRIME, _BASE = 2**127 - 1, 0x2B7E151628AED2A6ABF7158809CF4F3C


class Circuit(NamedTuple):
    """A word, and the qubits after its @ if it names any."""

    word: Word
    register: tuple[str, ...] | None


def shortened(text: str) -> str:
    """`text` in quotes, cut to what a message can show."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def parse_circuit(text: str, symbol: Callable[[str], int]) -> Circuit:
    """Read one circuit. `symbol` numbers each gate or layer, given as it is written.

    >>> parse_circuit("Gx(GyGx)^1@(0)", ["Gx", "Gy"].index)
    Circuit(word=(0, 1, 0), register=('0',))
    """
    written, at, suffix = text.partition("@")
    register = _REGISTER.fullmatch(suffix)
    if not written or (at and not register):
        raise QSWMError(
            f"A circuit is gates, or {{}} for none, then perhaps qubits as in @(0,1), not {shortened(text)}."
        )
    body, position = _ENDS.sub("", written), 0
    groups: list[list[int | Repeat]] = [[]]
    sizes = [0]
    while position < len(body):
        if not (token := _TOKEN.match(body, position)):
            raise QSWMError(f"Can't read the circuit {shortened(text)} from {shortened(body[position:])} on.")
        position = token.end()
        if token["open"]:
            if len(groups) > MAX_NESTING:
                raise QSWMError(f"Brackets may nest {MAX_NESTING} deep, and go deeper in {shortened(text)}.")
            groups.append([])
            sizes.append(0)
        elif token["gate"] or token["close"]:
            if token["close"] and len(groups) == 1:
                raise QSWMError(f"A ) has no ( in {shortened(text)}.")
            items, size = (groups.pop(), sizes.pop()) if token["close"] else ([symbol(token["gate"])], 1)
            times = float(token["times"] or 1)  # int() refuses thousands of digits
            if times > MAX_GATES or sizes[-1] + size * times > MAX_GATES:
                raise QSWMError(f"A circuit may have {MAX_GATES:,} gates, and {shortened(text)} repeats past that.")
            sizes[-1] += size * int(times)
            groups[-1] += [Repeat(tuple(items), int(times))] if times > 1 and items else items if times else []
    if len(groups) > 1:
        raise QSWMError(f"A ( is never closed in {shortened(text)}.")
    return Circuit(tuple(groups[0]), tuple(register[1].split(",")) if register and register[1] != "*" else None)


def written_parts(label: str) -> list[tuple[str, tuple[str, ...]]]:
    """The name and the qubits' names of each gate in a gate or a layer."""
    gates = [gate.split(":") for gate in re.findall(_GATE, label)]
    return [(name, tuple(qubits)) for name, *qubits in gates]


def symbols(word: Word) -> Iterator[int]:
    """The symbols as they are written, so a repeat's only once."""
    for item in word:
        yield from symbols(item.word) if isinstance(item, Repeat) else (item,)


def renumbered(word: Word, numbers: list[int]) -> Word:
    """`word` with `numbers[s]` for each symbol s."""
    return tuple(
        Repeat(renumbered(item.word, numbers), item.times) if isinstance(item, Repeat) else numbers[item]
        for item in word
    )


class Fingerprint(NamedTuple):
    """A word's length n, its hash Σ (s_i + 1) B^(n - i) and B^n, modulo a 127-bit prime. Spelling has no part in it."""

    length: int = 0
    value: int = 0
    shift: int = 1

    def then(self, other: "Fingerprint") -> "Fingerprint":
        value, shift = self.value * other.shift + other.value, self.shift * other.shift
        return Fingerprint(self.length + other.length, value % _PRIME, shift % _PRIME)


def fingerprint(word: Word) -> Fingerprint:
    """What tells gate sequences apart, in time that is logarithmic in each repeat.

    >>> fingerprint((0, Repeat((1, 0), 500))) == fingerprint((Repeat((0, 1), 500), 0))
    True
    """
    whole = Fingerprint()
    for item in word:
        if isinstance(item, Repeat):
            block, power = fingerprint(item.word), Fingerprint()
            for bit in f"{item.times:b}":
                power = power.then(power).then(block) if bit == "1" else power.then(power)
            whole = whole.then(power)
        else:
            whole = whole.then(Fingerprint(1, item + 1, _BASE))
    return whole
