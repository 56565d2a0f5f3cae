"""A density operator under CPTP channels, read out by a POVM."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from qswm_hybrid.backends.base import START_GATE, Backend, TaskShape
from qswm_hybrid.backends.native.dilated import Dilated, fold
from qswm_hybrid.backends.native.turning import phase_gaps, turned
from qswm_hybrid.circuits.ansatz.readout import feature_rule
from qswm_hybrid.circuits.program.dilation import (
    dephasing,
    dilation,
    dilation_program,
    join,
    phases,
    purification,
    qubits_for,
)
from qswm_hybrid.circuits.program.gates import Program
from qswm_hybrid.circuits.program.register import as_array
from qswm_hybrid.kernels import apply, linear, mix, normalise, outer
from qswm_hybrid.kernels.channels import channel_matrices, povm_coordinates
from qswm_hybrid.networks.layers import weights
from qswm_hybrid.quantum.channels import (
    apply_kraus,
    isometry,
    near_identity,
    transfer_matrix,
)
from qswm_hybrid.quantum.states import from_coordinates, square_root, to_complex, to_coordinates
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked

# A transfer matrix takes one real product of dim^4 steps, Kraus operators several complex ones of
# dim^3.
_LARGEST_TRANSFER_DIM = 16
_CORRECTIONS = 2  # the channels that an observation mixes


class ChannelState(NamedTuple):
    """The coordinates of rho, (batch, dim^2), with the channels and the POVM's coordinates,
    (outcomes, dim^2).

    On Aer, the `recipe` holds a factor of the state after the last observation and each action
    since, which a readout runs from the start.
    """

    rho: Tensor
    channels: Tensor
    corrections: Tensor | None
    basis_changes: tuple[Tensor, ...]
    povm: Tensor
    recipe: tuple[Tensor, ...] = ()


class Channel(Dilated, Backend[ChannelState]):
    """rho' = sum_k K_k rho K_k^H, and the heads see p_m = tr(M_m rho).

    Whitening makes sum K^H K = 1 and sum M = 1 for any weights. Each discrete action has a channel
    of its own. Each entry a_j of any other action turns the phases, diag(exp(i a_j w_j)), before a
    channel of its own.

    A window's evidence prepares a state sigma. A recurrent model observes by turning the phases,
    passing through each of two learned channels L_j with a probability c_j, and being replaced with
    a probability g:

        rho' = (1 - g) C_2(C_1(D rho D^H)) + g sigma,    C_j = (1 - c_j) + c_j L_j.

    D, c, g and sigma come from the evidence, so this is CPTP for any weights.

    Args:
        dim: the size of the Hilbert space.
        kraus: Kraus operators a channel; 1 makes it unitary.
        outcomes: rank-one effects in the POVM; the default dim^2 is enough to tell all states
            apart.
        real: keeps states, operators and effects real. Phases aren't, so the actions must be
            discrete, or absent.
        dephased: removes the off-diagonal entries of every state, which leaves a Markov chain.
            Phases would do nothing to such a state, so its step is taken in another `basis`, which
            is learned.
    """

    can_recur = True
    diagonal: Tensor
    gaps: Tensor

    @checked
    def __init__(
        self,
        task: TaskShape,
        *,
        dim: PositiveInt | None = None,
        kraus: PositiveInt = 4,
        outcomes: PositiveInt | None = None,
        real: bool = False,
        dephased: bool = False,
    ) -> None:
        super().__init__()
        self.dim = dim = dim or task.default_mixed_dim
        self.feature_size = outcomes = outcomes or min(dim**2, max(256, dim))
        if outcomes < dim:
            raise QSWMError(
                f"A POVM of rank-one effects needs outcomes >= dim = {dim}, not {outcomes}."
            )
        if real and task.action_size and not task.discrete_actions:
            raise QSWMError(
                "real=True needs discrete actions or none, as other actions enter through "
                "complex phases."
            )
        self.settings = {
            "dim": dim,
            "kraus": kraus,
            "outcomes": outcomes,
            "real": real,
            "dephased": dephased,
        }
        self.parts = parts = 1 if real else 2
        self._factor_size = parts * dim * math.ceil(dim / 2)
        self._turns = 0 if real or dephased else dim  # the phases that an observation sets
        self.evidence_size = self._factor_size + task.recurrent * (self._turns + _CORRECTIONS + 2)
        self.recurrent = task.recurrent
        self.rate = task.step_size
        scale = 0.3 / dim**0.5
        self.operators = weights(
            max(task.action_size, 1), kraus, dim, dim, parts, scale=scale * task.start_size
        )
        self.phases = weights(0 if task.discrete_actions else task.action_size, dim, scale=0.5)
        self.effects = weights(outcomes, dim, parts, scale=0.3)
        self.basis = weights(dim, dim, 2, scale=1) if dephased and len(self.phases) else None
        self.corrections = (
            weights(_CORRECTIONS, kraus, dim, dim, parts, scale=scale) if task.recurrent else None
        )
        self.register_buffer("diagonal", torch.eye(dim).flatten(), persistent=False)
        if len(self.phases) or task.recurrent:
            self.register_buffer("gaps", phase_gaps(dim), persistent=False)

    def kraus(self) -> Tensor:
        """The Kraus operators, of shape (channels, kraus, dim, dim)."""
        return near_identity(to_complex(self.operators), self.rate)

    def _channels(self, free: Tensor, rate: float) -> Tensor:
        """Channels near the identity, in the form that `_through` takes."""
        small = self.dim <= _LARGEST_TRANSFER_DIM
        return channel_matrices(free, rate) if small else near_identity(to_complex(free), rate)

    def _basis_changes(self) -> Tensor:
        """The unitaries into and out of `basis`, as channels of one Kraus operator: (2 or 0, 1,
        dim, dim).
        """
        if self.basis is None:
            return to_complex(self.effects).new_empty(0, 1, self.dim, self.dim)
        unitary = isometry(to_complex(self.basis))
        return torch.stack([unitary, unitary.mH])[:, None]

    def _applied(self, kraus: Tensor) -> Tensor:
        """Channels in the form that `_through` takes."""
        return transfer_matrix(kraus) if self.dim <= _LARGEST_TRANSFER_DIM else kraus

    def initial(self, batch: int) -> ChannelState:
        self._refuse_gradients()
        channels = self._channels(self.operators, self.rate)
        changes = () if self.basis is None else self._applied(self._basis_changes()).unbind()
        ground = nn.functional.pad(self.diagonal.new_ones(batch, 1), (0, self.dim**2 - 1))
        corrections = None if self.corrections is None else self._channels(self.corrections, 1)
        recipe = (self._factor(ground.new_zeros(batch, self._factor_size)),) if self.runner else ()
        return ChannelState(
            ground, channels, corrections, changes, povm_coordinates(self.effects), recipe
        )

    def _factor(self, evidence: Tensor) -> Tensor:
        return to_complex(normalise(evidence).unflatten(-1, (self.dim, -1, self.parts)))

    def observe(self, state: ChannelState, evidence: Tensor) -> ChannelState:
        given = evidence[:, : self._factor_size]
        rho = apply(lambda row: outer(normalise(row), self.dim, self.parts), given)
        if state.corrections is not None:
            rho = self._corrected(
                state.rho, state.corrections, rho, evidence[:, self._factor_size :]
            )
        if self.runner:
            factor = square_root(from_coordinates(rho)) if self.recurrent else self._factor(given)
            state = state._replace(recipe=(factor,))
        return self._holding(state, rho)

    def _corrected(self, rho: Tensor, channels: Tensor, sigma: Tensor, evidence: Tensor) -> Tensor:
        turns, logits, anything = evidence.split([self._turns, _CORRECTIONS + 1, 1], 1)
        shares = anything * (logits + START_GATE).sigmoid()
        rho = (
            turned(rho, linear(0.2 * anything * turns, self.gaps), self.dim) if self._turns else rho
        )
        for index, channel in enumerate(channels):
            rho = torch.lerp(rho, self._through(channel, rho), shares[:, index : index + 1])
        return torch.lerp(rho, sigma, shares[:, -1:])

    def _holding(self, state: ChannelState, rho: Tensor) -> ChannelState:
        return state._replace(rho=rho * self.diagonal if self.settings["dephased"] else rho)

    def _through(self, channel: Tensor, rho: Tensor) -> Tensor:
        return (
            to_coordinates(apply_kraus(channel, from_coordinates(rho)))
            if channel.is_complex()
            else linear(rho, channel)
        )

    def step(self, state: ChannelState, action: Tensor) -> ChannelState:
        state = state._replace(recipe=(*state.recipe, action)) if self.runner else state
        rho = state.rho
        if len(self.phases):
            rates = linear(self.phases, self.rate * self.gaps)
            rho = self._through(state.basis_changes[0], rho) if state.basis_changes else rho
            for index, channel in enumerate(state.channels):
                rho = self._through(
                    channel, turned(rho, action[:, index : index + 1] * rates[index], self.dim)
                )
            rho = self._through(state.basis_changes[1], rho) if state.basis_changes else rho
        elif not action.shape[-1]:
            rho = self._through(state.channels[0], rho)
        elif state.channels.is_complex():
            rho = self._through(state.channels[action.argmax(-1)], rho)
        else:
            rho = mix(linear(rho, state.channels.flatten(0, 1)), action)
        trace = linear(rho, self.diagonal[None])  # 1, but for rounding that would add up
        return self._holding(state, rho / trace)

    def readout(self, state: ChannelState) -> Tensor:
        outcomes = self.feature_size
        if self.runner is None:
            return outcomes * linear(state.rho, state.povm) - 1
        codes = self.simulation.outcomes(*self._gates(state.recipe[0], state.recipe[1:]))
        return outcomes * fold(codes, outcomes) - 1

    def select(self, state: ChannelState, indices: Tensor) -> ChannelState:
        return state._replace(
            rho=state.rho[indices], recipe=tuple(part[indices] for part in state.recipe)
        )

    def flatten_state(self, state: ChannelState) -> Tensor | None:
        return None if self.runner else state.rho

    def unflatten_state(self, state: ChannelState, flat: Tensor) -> ChannelState:
        return state._replace(rho=flat)

    def density_matrix(self, state: ChannelState) -> Tensor:
        """rho."""
        if self.simulation.noise is not None or self.simulation.opaque:
            raise QSWMError(
                "A noisy circuit gives outcomes, not a density matrix. Use model.on('fused') for "
                "that."
            )
        return from_coordinates(state.rho)

    def program(
        self, evidence: Tensor, actions: Sequence[Tensor], state: ChannelState | None = None
    ) -> tuple[Program, Tensor]:
        """The gates from the state after the evidence on.

        A recurrent model finds that state exactly, as tensors.
        """
        if not self.recurrent:
            return self._gates(self._factor(evidence[:, : self._factor_size]), actions)
        with torch.no_grad():
            seen = self.observe(self.initial(len(evidence)) if state is None else state, evidence)
        return self._gates(square_root(from_coordinates(seen.rho)), actions)

    def reading(self, program: Program) -> dict[str, Any]:
        rule = feature_rule("probabilities", self.feature_size)
        return {
            "measured_qubits": list(program.measured),
            "features": self.feature_size,
            "rule": rule,
        }

    def _gates(self, factor: Tensor, actions: Sequence[Tensor]) -> tuple[Program, Tensor]:
        """The gates that prepare a purification of rho, step it by each action (batch, action_size)
        and measure.

        Outcome m of the POVM is basis state m of the measured wires (Naimark's dilation). Also
        gives the angles.
        """
        dephased, stepping = self.settings["dephased"], qubits_for(self.settings["kraus"])
        measuring = max(0, qubits_for(self.feature_size) - self.qubits)
        ancillas, system = self._wires(
            max(qubits_for(factor.shape[-1]), self.qubits - 1, stepping, measuring, dephased)
        )
        forget = [dephasing(system, ancillas[0])] if dephased else []
        blocks = [purification(as_array(factor), ancillas, system), *forget]
        channels = dilation(as_array(self.kraus()), ancillas[:stepping], system)
        changes = [dilation(as_array(each[None]), (), system) for each in self._basis_changes()]
        for action in map(as_array, actions):
            blocks += changes[:1]
            for index, rates in enumerate(as_array(self.phases)):
                blocks.append(phases(self.rate * action[:, index, None] * rates, system))
                blocks.append(channels._replace(angles=channels.angles[index, None]))
            if not len(self.phases):
                blocks.append(
                    channels._replace(
                        angles=channels.angles[action.argmax(1) if action.size else [0]]
                    )
                )
            blocks += [*changes[1:], *forget]
        rows = isometry(to_complex(self.effects))
        rows = nn.functional.pad(rows, (0, 0, 0, 2 ** (measuring + self.qubits) - len(rows)))
        blocks.append(
            dilation(
                as_array(rows).reshape(1, 2**measuring, -1, self.dim), ancillas[:measuring], system
            )
        )
        program, angles = join(
            blocks, len(ancillas + system), ancillas[:measuring] + system, len(factor)
        )
        return program, torch.from_numpy(angles).to(factor.real)

    def _shortest_program(self) -> Program:
        return self.program(
            self.effects.new_zeros(1, self.evidence_size), [torch.zeros(1, len(self.operators))]
        )[0]

    def _step_program(self) -> Program | None:
        if not self.compilable:
            return None
        turns = len(self.phases)
        return dilation_program(
            qubits_for(self.settings["kraus"]), self.qubits, max(turns, 1), turns > 0
        )

    def controls(self) -> dict[str, dict[str, Any]]:
        """A real state of twice the size where the actions allow it, and the state without its
        coherences.
        """
        real = {"real": True, "dim": 2 * self.dim, "outcomes": max(self.feature_size, 2 * self.dim)}
        controls = {} if len(self.phases) else {"real normalised": real}
        return controls | {"dephased": {"dephased": True}}

    def step_parameters(self) -> Iterator[nn.Parameter]:
        return iter([self.operators, self.phases] + ([] if self.basis is None else [self.basis]))
