"""The inspired and native steps against their equations, written out plainly."""

import pytest
import torch

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.inspired.complex import ComplexVector
from qswm_hybrid.backends.inspired.density import DensityMatrix
from qswm_hybrid.backends.native.channel import Channel
from qswm_hybrid.quantum.channels import effects
from qswm_hybrid.quantum.states import to_complex


def observed(backend):
    return backend.observe(
        backend.initial(2), torch.randn(2, backend.evidence_size, dtype=torch.float64)
    )


@pytest.mark.parametrize("kind", [ComplexVector, DensityMatrix])
def test_an_inspired_step_is_a_complex_matrix_and_a_renormalisation(kind):
    torch.manual_seed(0)
    backend = kind(TaskShape(1, 2), dim=3).double()
    state, action = observed(backend), torch.randn(2, 2, dtype=torch.float64)
    terms = torch.view_as_complex(backend.operators).permute(1, 2, 0)
    matrix = torch.eye(3) + terms[0] + torch.einsum("bk,kij->bij", action + 0j, terms[1:])
    moved = matrix @ backend.density_matrix(state) @ matrix.mH
    expected = moved / torch.einsum("bii->b", moved)[:, None, None]
    assert torch.allclose(backend.density_matrix(backend.step(state, action)), expected)


@pytest.mark.parametrize("dim", [3, 17])
@pytest.mark.parametrize("discrete", [True, False])
def test_a_channel_step_is_its_kraus_operators_and_its_readout_the_born_rule(dim, discrete):
    torch.manual_seed(0)
    backend = Channel(TaskShape(1, 2, discrete), dim=dim).double()
    state = observed(backend)
    action = torch.eye(2).double() if discrete else torch.randn(2, 2).double()
    kraus, povm, after = (
        backend.kraus(),
        effects(to_complex(backend.effects)),
        backend.step(state, action),
    )
    for row, rho in enumerate(backend.density_matrix(state)):
        for index in [row] if discrete else [0, 1]:
            turn = (
                torch.eye(dim) + 0j
                if discrete
                else torch.diag(torch.exp(1j * action[row, index] * backend.phases[index]))
            )
            rho = sum(k @ turn.to(k) @ rho @ (k @ turn.to(k)).mH for k in kraus[index])
        assert torch.allclose(backend.density_matrix(after)[row], rho)
        assert torch.allclose(
            (backend.readout(after)[row] + 1) / len(povm), torch.einsum("mij,ji->m", povm, rho).real
        )
    assert torch.allclose(povm.sum(0), torch.eye(dim).to(povm))
