"""Gate sequences as words over numbered labels: numbering them anew, and telling them apart."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qswm_hybrid.quantum.products import Repeat, Word, word_symbols

_PRIME, _BASE = 2**127 - 1, 0x2B7E151628AED2A6ABF7158809CF4F3C


def used_symbols(words: Iterable[Word]) -> list[int]:
    """The symbols that any of `words` has, in order."""
    return sorted(word_symbols(tuple(set().union(*words))))


def renumbered(words: Iterable[Word], labels: Sequence[str], onto: Sequence[str]) -> list[Word]:
    """Words over indices into `labels`, as words over indices into `onto`, which has every label
    that they use.
    """
    index = {label: number for number, label in enumerate(onto)}

    def renumber(word: Word) -> Word:
        return tuple(
            Repeat(renumber(item.word), item.times)
            if isinstance(item, Repeat)
            else index[labels[item]]
            for item in word
        )

    return list(map(renumber, words))


class Fingerprint(NamedTuple):
    """A word's length n, its hash Σ (s_i + 1) B^(n - i) and B^n, modulo a 127-bit prime.

    Spelling has no part in it.
    """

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
