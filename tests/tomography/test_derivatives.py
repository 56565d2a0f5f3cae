import numpy as np
import pytest
import torch

from qswm_hybrid.estimation.parts import Stochastic
from qswm_hybrid.quantum.products import Repeat
from qswm_hybrid.tomography.design import CircuitDesign, Operators
from qswm_hybrid.tomography.parts import Kraus, Mixture
from qswm_hybrid.tomography.stages import information

WORDS = [
    (),
    (2,),
    (0, Repeat((1, 0), 5), 2),
    (Repeat((Repeat((0,), 9), 1), 8), Repeat((1,), 3)),
    (0, 1, 2) * 7,
]


def loop(word, gates, state):
    for item in word:
        state = (
            loop(item.word * item.times, gates, state)
            if isinstance(item, Repeat)
            else gates[item] @ state
        )
    return state


@pytest.mark.parametrize(("size", "outcomes"), [(4, 2), (16, 4)])
@pytest.mark.parametrize("circuits", [1, 3, 5])
def test_probabilities_and_jacobian_match_the_loop(size, outcomes, circuits):
    rng = np.random.default_rng(0)
    gates = np.linalg.qr(rng.normal(size=(3, size, size)))[0]
    operators = Operators(gates, rng.normal(size=size), rng.normal(size=(outcomes, size)))

    def predict(gates, state, effects):
        return torch.stack([effects @ loop(word, gates, state) for word in WORDS[:circuits]])

    tensors = tuple(map(torch.tensor, operators))
    entries = np.concatenate([array.ravel() for array in operators])
    design = CircuitDesign(WORDS[:circuits], 3, size)
    expected = torch.cat(
        [part.flatten(2) for part in torch.autograd.functional.jacobian(predict, tensors)], 2
    )
    np.testing.assert_allclose(design.predict(entries), predict(*tensors), atol=1e-10)
    np.testing.assert_allclose(design.jacobian(entries), expected[:, :-1], atol=1e-9)


def test_information_restores_the_last_outcome():
    rng = np.random.default_rng(0)
    jacobian = rng.normal(size=(7, 3, 5))
    weights = rng.uniform(1, 99, (7, 4))
    basis = rng.normal(size=(5, 2))
    whole = np.concatenate([jacobian, -jacobian.sum(1, keepdims=True)], 1) @ basis
    np.testing.assert_allclose(
        information(jacobian, [basis], weights), np.einsum("ck,cki,ckj", weights, whole, whole)
    )


def random_parts():
    rng = np.random.default_rng(0)
    shapes = [(1, 4, 2, 2), (1, 1, 4, 4), (1, 2, 2, 1), (4, 4, 1, 4)]
    return [
        *(Kraus.nearest(rng.normal(size=(*shape, 2)) @ [1, 1j]) for shape in shapes),
        Stochastic(np.sqrt(rng.dirichlet(np.ones(3), 2).T)),
        Mixture(rng.normal(size=4), rng.normal(size=4), 0.3),
    ]


@pytest.mark.parametrize("part", random_parts())
def test_a_parts_jacobian_matches_differences_and_fills_its_span(part):
    step = 1e-6 * np.random.default_rng(1).normal(size=part.jacobian.shape[1])
    np.testing.assert_allclose(
        (part.moved(step).entries - part.moved(-step).entries) / 2, part.jacobian @ step, atol=1e-12
    )
    span = part.span()
    np.testing.assert_allclose(span @ span.T @ part.jacobian, part.jacobian, atol=1e-10)
    assert np.linalg.matrix_rank(part.jacobian, 1e-8) == span.shape[1]


def test_curvature_is_exact_at_a_minimum():
    rng = np.random.default_rng(0)
    operators = np.zeros((1, 4, 2, 2), complex)
    operators[0, 0] = rng.normal(size=(2, 2, 2)) @ [1, 1j]
    part = Kraus.nearest(operators)
    gradient = -part.entries  # no channel overlaps a unitary more than it does itself
    step = 1e-4 * rng.normal(size=part.jacobian.shape[1])
    rise = gradient @ (part.moved(step).entries + part.moved(-step).entries - 2 * part.entries)
    assert step @ part.curvature(gradient) @ step == pytest.approx(rise, rel=1e-4)
