"""The step of `mps` on a whole state vector, as stages.

It serves a chain so short that its bonds cut nothing.

Complex numbers are held as pairs of real ones. A row of gates ends in a 1, through which a table
can copy an operand.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qswm_hybrid.kernels import Table, apply, linear, normalise, products
from qswm_hybrid.quantum.mps import bond_kinds
from qswm_hybrid.quantum.paulis import pauli_matrix
from qswm_hybrid.quantum.spins import product_state

MAX_SITES = 7
_GATE = 32  # real numbers
_ORDER = 4
# with _ORDER, exact in double precision for exponents up to about 20, and in single up to 2000
_SQUARINGS = 16


class Vector(NamedTuple):
    """The amplitudes (batch, 2 * 2^sites), and for each Hamiltonian the affine map from an action
    to its exponents.
    """

    amplitudes: Tensor
    maps: tuple[tuple[Tensor, Tensor], ...]

    @property
    def sites(self) -> int:
        return self.amplitudes.shape[1].bit_length() - 2


def start(bloch: Tensor, exponents: Tensor) -> Vector:
    """A product state, and the `exponents` (1 + action_size, depth, kinds, 4, 4) that 1 and the
    action scale.
    """
    hamiltonians = torch.view_as_real(exponents / 2**_SQUARINGS).flatten(2).unbind(1)
    maps = [(pad(terms[1:], (0, 1)).T, pad(terms[0], (0, 1), value=1)) for terms in hamiltonians]
    return Vector(amplitudes(bloch), tuple(maps))


def amplitudes(bloch: Tensor) -> Tensor:
    """Those of the product states whose spins point along `bloch`, of shape (batch, sites, 3)."""
    return torch.view_as_real(product_state(normalise(bloch))).flatten(1)


def step(state: Vector, action: Tensor) -> Vector:
    """For each Hamiltonian: half a gate on the even bonds, a whole one on the odd, and half on the
    even again.
    """
    even, odd = range(0, state.sites - 1, 2), range(1, state.sites - 1, 2)

    def stepped(psi: Tensor, action: Tensor) -> Tensor:
        for matrix, bias in state.maps:
            halves = _exp_minus_one(linear(action, matrix, bias))
            for bond in (*even, *odd, *odd, *even):
                psi = products(halves, psi, _gate(state.sites, bond, halves.shape[1] // _GATE))
        return normalise(psi)  # 1 long, but for rounding that would add up

    return state._replace(amplitudes=apply(stepped, state.amplitudes, action))


def readout(state: Vector) -> Tensor:
    """X, Y and Z of each site, (batch, 3 * sites)."""
    return products(state.amplitudes, state.amplitudes, _expectations(state.sites))


def _exp_minus_one(exponents: Tensor) -> Tensor:
    """exp(2^_SQUARINGS X) - 1 for each matrix X. Without the 1, squaring loses no digits."""
    kinds, result = exponents.shape[1] // _GATE, exponents
    for order in range(_ORDER, 1, -1):
        result = products(exponents, result, _product(kinds, 1 / order, 1))
    for _ in range(_SQUARINGS):
        result = products(result, result, _product(kinds, 1, 2))
    return result


def _terms(results: np.ndarray, left: np.ndarray, right: np.ndarray, scale: float) -> np.ndarray:
    return np.stack(np.broadcast_arrays(results, left, right, np.array(scale)), -1).reshape(-1, 4)


def _complex_terms(
    results: np.ndarray, left: np.ndarray, right: np.ndarray, scale: float = 1
) -> list[np.ndarray]:
    """The terms of scale * x[left] * z[right], for places among complex numbers."""
    return [
        _terms(2 * results + (a ^ b), 2 * left + a, 2 * right + b, -scale if a & b else scale)
        for a, b in np.ndindex(2, 2)
    ]


@lru_cache(maxsize=16)
def _product(kinds: int, scale: float, copies: float) -> Table:
    """scale * X Z + copies * X, for each kind of gate."""
    places, one = np.arange(16 * kinds).reshape(kinds, 4, 4), np.array(kinds * _GATE)
    terms = _complex_terms(places[:, :, None], places[..., None], places[:, None], scale)
    every = np.arange(kinds * _GATE)
    return Table(
        np.concatenate([*terms, _terms(every, every, one, copies), _terms(one, one, one, 1)]),
        len(every) + 1,
    )


@lru_cache(maxsize=32)
def _gate(sites: int, bond: int, kinds: int) -> Table:
    """psi + E psi, where E is the matrix for this bond's kind."""
    entries = np.arange(16 * kinds).reshape(kinds, 4, 4, 1)[bond_kinds(sites)[bond]]
    places, every = np.arange(2**sites).reshape(2**bond, 4, -1), np.arange(2 * 2**sites)
    terms = _complex_terms(places[:, :, None], entries, places[:, None])
    return Table(
        np.concatenate([*terms, _terms(every, np.array(kinds * _GATE), every, 1)]), len(every)
    )


@lru_cache(maxsize=8)
def _expectations(sites: int) -> Table:
    """psi^H P psi as a real quadratic form, for each site's Pauli matrices P."""
    terms = []
    for site, axis in np.ndindex(sites, 3):
        pauli = pauli_matrix("I" * site + "XYZ"[axis] + "I" * (sites - site - 1))
        form = np.kron(pauli.real, np.eye(2)) + np.kron(pauli.imag, [[0, -1], [1, 0]])
        terms += [
            (3 * site + axis, row, column, form[row, column]) for row, column in np.argwhere(form)
        ]
    return Table(terms, 3 * sites)
