"""A matrix product state under layers of two-site gates."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from qswm_hybrid.backends.base import Backend, Budget, TaskShape
from qswm_hybrid.backends.inspired import short_chain
from qswm_hybrid.backends.inspired.short_chain import Vector
from qswm_hybrid.networks.layers import weights
from qswm_hybrid.quantum.mps import (
    Chain,
    apply_layer,
    bloch_vectors,
    half_exponents,
    product_chain,
    trotter_layers,
)
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import checked

_WORKING_COPIES = 12  # of the tensors, alive at once in a layer


class MatrixProduct(Backend[Chain | Vector]):
    """psi' = exp(-i H_depth(a)) ... exp(-i H_1(a)) psi on a chain of qubits, and the heads see each
    Bloch vector.

    Each H(a) = H_0 + sum_k a_k H_k couples neighbours alike all along the chain, with further
    fields on its two ends, so the weights fit a chain of any length. The encoder prepares a product
    state, which the steps entangle. Between networks, a short chain whose bond is exact is held as
    its state vector, and nothing is decomposed.

    Args:
        sites: the qubits in the chain. In physical mode they are the system's own.
        dim: 2^sites, as another way to give them.
        bond: the Schmidt values that each bond keeps. 1 leaves a product state, and 2^(sites // 2)
            is exact.
        depth: the Hamiltonians in a step, which then has 2 depth + 1 layers of gates.
    """

    @checked
    def __init__(
        self,
        task: TaskShape,
        *,
        sites: Annotated[int, Field(ge=2, le=100_000)] | None = None,
        dim: PositiveInt | None = None,
        bond: Annotated[int, Field(ge=1, le=4096)] | None = None,
        depth: Annotated[int, Field(ge=1, le=100)] = 1,
    ) -> None:
        super().__init__()
        if dim is not None and (dim < 4 or dim.bit_count() != 1):
            raise QSWMError(
                f"dim is 2^sites, so it must be a power of two from 4, not {dim}. Did you mean "
                f"bond={dim}?"
            )
        given = {
            "the data": task.sites,
            f"sites={sites}": sites,
            f"dim={dim}": dim and dim.bit_length() - 1,
        }
        counts = {source: count for source, count in given.items() if count}
        if len(set(counts.values())) > 1:
            found = " and ".join(f"{source} means {count}" for source, count in counts.items())
            raise QSWMError(f"The chain needs one number of sites, but {found}.")
        self.sites = next(iter(counts.values()), min(max(task.default_dim // 2, 4), 32))
        self.bond = bond or (8 if task.sites else 4)
        self._whole = (
            not task.sites
            and self.sites <= short_chain.MAX_SITES
            and self.bond >= 2 ** (self.sites // 2)
        )
        self.settings = {"sites": self.sites, "bond": self.bond, "depth": depth}
        self.evidence_size = self.feature_size = 3 * self.sites
        self.discrete = task.discrete_actions
        self.rate = (1 if task.sites else task.step_size) / depth
        self.budget = Budget(horizon=4, batch_size=16, updates=300) if task.sites else None
        shape, scale = (1 + task.action_size, depth, 3, 3), 0.01 if task.sites else 0.3
        self.couplings, self.fields = weights(*shape, scale=scale), weights(*shape, scale=scale)

    def initial(self, batch: int) -> Chain | Vector:
        up = self.fields.new_tensor([0, 0, 1]).expand(batch, self.sites, 3)
        if self._whole:
            return short_chain.start(
                up, self.rate * half_exponents(self.couplings, self.fields, self.sites)
            )
        return self.prepare(None, up)

    def prepare(self, state: Chain | Vector | None, bloch: Tensor) -> Chain:
        """The product state along the Bloch vectors (batch, sites, 3), for any number of sites."""
        batch, sites = bloch.shape[:2]
        if sites < 2:
            raise QSWMError(f"A matrix product state needs 2 sites or more, not {sites}.")
        width = min(self.bond, 2 ** (sites // 2))
        size = _WORKING_COPIES * batch * sites * 2 * width**2 * 2 * bloch.element_size()
        require_memory(
            size, f"A step of {batch} chains of {sites} sites", f"Lower bond from {self.bond}."
        )
        return product_chain(bloch)

    def observe(self, state: Chain | Vector, evidence: Tensor) -> Chain | Vector:
        bloch = evidence.unflatten(-1, (self.sites, 3))
        if isinstance(state, Vector):
            return state._replace(amplitudes=short_chain.amplitudes(bloch))
        return self.prepare(state, bloch)

    def _layers(self, action: Tensor, sites: int) -> list[Tensor]:
        amounts = self.rate * torch.nn.functional.pad(action, (1, 0), value=1)
        couplings, fields = (
            torch.tensordot(amounts, terms, 1) for terms in (self.couplings, self.fields)
        )
        return trotter_layers(couplings, fields, sites)

    def step(self, state: Chain | Vector, action: Tensor) -> Chain | Vector:
        if isinstance(state, Vector):
            return short_chain.step(state, action)
        sites, size = state.tensors.shape[1], action.shape[-1]
        if self.discrete and size < len(action):
            table = self._layers(torch.eye(size, dtype=action.dtype, device=action.device), sites)
            layers = [gates[action.argmax(-1)] for gates in table]
        else:
            layers = self._layers(action if size else action[:1], sites)
        for index, gates in enumerate(layers):
            state = apply_layer(state, gates, index % 2, self.bond)
        return state

    def expectations(self, state: Chain | Vector) -> Tensor:
        """X, Y and Z on each site, of shape (batch, sites, 3)."""
        return self.readout(state).unflatten(1, (-1, 3))

    def readout(self, state: Chain | Vector) -> Tensor:
        if isinstance(state, Vector):
            return short_chain.readout(state)
        return bloch_vectors(state).flatten(1)

    def select(self, state: Chain | Vector, indices: Tensor) -> Chain | Vector:
        if isinstance(state, Vector):
            return state._replace(amplitudes=state.amplitudes[indices])
        return Chain(*(part[indices] for part in state))

    def flatten_state(self, state: Chain | Vector) -> Tensor | None:
        return state.amplitudes if isinstance(state, Vector) else None

    def unflatten_state(self, state: Chain | Vector, flat: Tensor) -> Vector:
        assert isinstance(state, Vector)
        return state._replace(amplitudes=flat)

    def discarded_weight(self, state: Chain | Vector) -> Tensor:
        """The squared Schmidt values cut since the state was prepared, summed over bonds and
        layers: (batch,).
        """
        return (
            state.amplitudes.new_zeros(len(state.amplitudes))
            if isinstance(state, Vector)
            else state.discarded
        )

    def controls(self) -> dict[str, dict[str, Any]]:
        """The same gates on a state that can't be entangled."""
        return {"product state": {"bond": 1}}
