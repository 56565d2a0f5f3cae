import math

import numpy as np
import pytest
import torch

from qswm_hybrid.quantum.products import Products, Repeat, SequenceProducts, word_length
from qswm_hybrid.support.errors import QSWMError


def written_out(word):
    return [
        s
        for item in word
        for s in (written_out(item.word) * item.times if isinstance(item, Repeat) else [item])
    ]


def random_word(rng, depth=2):
    return tuple(
        Repeat(random_word(rng, depth - 1), int(rng.integers(7)))
        if depth and rng.random() < 0.3
        else int(symbol)
        for symbol in rng.integers(3, size=rng.integers(6))
    )


def loop(matrices, sequence):
    product = torch.eye(matrices.shape[-1], dtype=matrices.dtype).expand_as(matrices[..., 0, :, :])
    for symbol in sequence:
        product = matrices[..., symbol, :, :] @ product
    return product


def by_plan(plan, matrices):
    nodes = torch.empty(plan.nodes, *matrices.shape[1:], dtype=matrices.dtype)
    nodes[0] = torch.eye(matrices.shape[-1])
    nodes[1 : 1 + plan.symbols] = matrices[: plan.symbols]
    for new, first, second in plan.steps():
        nodes[new] = nodes[second] @ nodes[first]
    return nodes[plan.roots]


def test_a_plan_of_words_matches_the_loop():
    rng = np.random.default_rng(0)
    words = [(), (1,), (Repeat((), 5),), *(random_word(rng) for _ in range(30))]
    sequences = [written_out(word) for word in words]
    assert [word_length(word) for word in words] == [len(sequence) for sequence in sequences]
    matrices = torch.tensor(np.linalg.qr(rng.normal(size=(4, 3, 3)))[0])
    expected = torch.stack([loop(matrices, sequence) for sequence in sequences])
    torch.testing.assert_close(by_plan(Products.of_words(words), matrices), expected)


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("size", [3, 9])
def test_values_and_gradients_match_the_loop(batch, size):
    rng = np.random.default_rng(0)
    sequences = [rng.integers(3, size=length) for length in (1, 2, 3, 8, 31, 32, 33, 100, 1)]
    matrices = torch.tensor(
        0.99 * np.linalg.qr(rng.normal(size=(*batch, 4, size, size)))[0], requires_grad=True
    )
    scaled, log_scale = SequenceProducts(sequences)(matrices)
    ours = scaled * log_scale.exp()[..., None, None]
    theirs = torch.stack([loop(matrices, sequence) for sequence in sequences], -3)
    torch.testing.assert_close(ours, theirs, rtol=1e-10, atol=1e-12)
    weights = torch.tensor(rng.normal(size=ours.shape))
    gradients = [torch.autograd.grad(each, matrices, weights)[0] for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-10)


def test_a_million_symbols_do_not_underflow():
    sequence = np.random.default_rng(0).integers(2, size=10**6)
    chances = torch.tensor([0.3, 0.7], dtype=torch.float64)
    scaled, log_scale = SequenceProducts([sequence])(chances[:, None, None])
    assert float(scaled.log() + log_scale) == pytest.approx(
        float(chances.log()[sequence].sum()), rel=1e-12
    )


def test_a_repeat_is_raised_by_squaring():
    plan = Products.of_words([(Repeat((Repeat((0,), 10**6),), 10**6),)])
    assert plan.nodes < 60
    shear = torch.tensor([[[1, 1], [0, 1]]], dtype=torch.float64)
    assert by_plan(plan, shear).tolist() == [[[1, 10**12], [0, 1]]]


def test_a_zero_product_is_minus_infinity_and_spoils_no_other():
    projectors = torch.eye(2).diag_embed().requires_grad_()
    scaled, log_scale = SequenceProducts([np.array([0, 1, 1, 0, 0]), np.array([0, 0])])(projectors)
    assert log_scale.tolist() == [-math.inf, 0]
    assert not scaled[0].any()
    assert torch.autograd.grad(scaled[1].sum(), projectors)[0].isfinite().all()


def test_symbols_without_a_matrix_are_refused():
    with pytest.raises(QSWMError, match="3 symbols"):
        SequenceProducts([np.array([2])])(torch.ones(2, 1, 1))
    with pytest.raises(QSWMError, match="count from 0"):
        SequenceProducts([np.array([-1])])
