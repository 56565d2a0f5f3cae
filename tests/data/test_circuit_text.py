from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pygsti.circuits.circuitparser.slowcircuitparser import parse_circuit as pygsti_parse

from qswm_hybrid import QSWMError
from qswm_hybrid.data.lab.circuits import MAX_NESTING, parse_circuit
from qswm_hybrid.data.lab.words import fingerprint
from qswm_hybrid.quantum.products import Repeat

GATES = ["Gx", "Gypi2:0", "Gxx:0:1", "Gz;0.5:Q1", "[Gx:0Gy:1]", "[]", "{idle}"]
POWERS = st.sampled_from(["", "", "^0", "^1", "^2", "^3", "^11"])
TEXTS = st.recursive(
    st.builds("{}{}".format, st.sampled_from([*GATES, "{}"]), POWERS),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=4).map("".join)
        | st.builds("({}){}".format, inner, POWERS)
    ),
    max_leaves=8,
)


def parsed(text):
    return parse_circuit(text, GATES.index)[0]


def written_out(word):
    return [
        s
        for item in word
        for s in (written_out(item.word) * item.times if isinstance(item, Repeat) else [item])
    ]


@settings(max_examples=150)
@given(TEXTS)
def test_the_gates_are_those_that_pygsti_reads(text):
    labels = [pygsti_parse(gate, create_subcircuits=False)[0][0] for gate in GATES]
    assert (
        tuple(labels[s] for s in written_out(parsed(text)))
        == pygsti_parse(text, create_subcircuits=False)[0]
    )


@settings(max_examples=100)
@given(TEXTS, TEXTS)
@example("GxGypi2:0", "Gypi2:0Gx")
def test_fingerprints_are_equal_just_when_the_sequences_are(one, other):
    first, second = parsed(one), parsed(other)
    assert fingerprint(first) == fingerprint(tuple(written_out(first)))
    assert fingerprint(first).length == len(written_out(first))
    assert (fingerprint(first) == fingerprint(second)) == (
        written_out(first) == written_out(second)
    )


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"()[]{}^@:,;*29x-", "Gx", "Gy:0"]), max_size=10).map("".join))
def test_any_text_is_refused_or_read_as_pygsti_reads_it(text):
    with suppress(QSWMError):
        length = fingerprint(parse_circuit(text, lambda _: 0)[0]).length
        assert length > 10**5 or length == len(pygsti_parse(text, create_subcircuits=False)[0])


def test_a_repeat_stays_a_repeat():
    assert parsed("Gx((Gx)^30000[])^30000") == (0, Repeat((Repeat((0,), 30000), 5), 30000))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(" * (MAX_NESTING + 1) + "Gx" + ")" * (MAX_NESTING + 1), "nest"),
        ("((Gx)^100000)^100000", "repeats past"),
        pytest.param("Gx^" + "9" * 5000, "repeats past", id="digits"),
        ("(Gx", "never closed"),
        ("Gx)", "has no"),
        ("Gx^-1", "Can't read"),
        ("Gx@0", "qubits as in"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(QSWMError, match=message):
        parsed(text)
