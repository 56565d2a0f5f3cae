"""How observations reach a backend's state: through a window of the last few, or one at a time."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.shaped import Form, Sight

Mode = Literal["latent", "reencode"]
Network = Callable[[Sight], nn.Sequential]
"""Makes the layers of an encoder, for what it sees."""


class Encoder(nn.Sequential):
    """A network from the recent observations and actions to a backend's evidence.

    Without layers it passes them on.

    Attributes:
        history: the fewest observations that a forecast starts from.
        delay: the steps before an action reaches the state.
        seen_width, taken_width: the numbers that `recent` holds of observations, and then of
            actions.
        flags: the entries that follow each encoded observation, to say which of its elements are
            present.
        remembers: whether the state carries what came before `recent`, so that all of a history
            counts.
        takes_gaps: whether an observation may have missing values.
        listens: whether observations after the first change the state.
        lattice_axes: the axes of an observation along which each site has a state of its own.
        refuses: the modes in which it can't forecast, each with the message that says why.
    """

    history = 1
    delay = 0
    seen_width = 0
    taken_width = 0
    flags = 0
    remembers = False
    takes_gaps = False
    listens = True
    lattice_axes = 0
    refuses: Mapping[Mode, str] = {}

    def mark(self, encoded: Tensor, present: Tensor | None = None) -> Tensor:
        """Encoded observations (..., size) with their flags.

        Without `present`, no element is missing.
        """
        if not self.flags:
            return encoded
        if present is None:
            return nn.functional.pad(encoded, (0, self.flags), value=1.0)
        return torch.cat([encoded, self._flags(present).to(encoded.dtype)], -1)

    def _flags(self, present: Tensor) -> Tensor:
        return present

    def open(self, backend: Backend, first: Tensor) -> tuple[Any, Tensor]:
        """The state and the recent values after an episode's first observation, which has been
        marked.
        """
        recent = nn.functional.pad(first, (self.seen_width - first.shape[1], self.taken_width))
        return backend.initial(len(first)), recent

    def push(self, recent: Tensor, seen: Tensor, taken: Tensor) -> Tensor:
        """`recent` after further marked observations and the actions that led to them, each
        flattened over time.
        """
        observations = _latest(recent[:, : self.seen_width], seen)
        actions = _latest(recent[:, self.seen_width :], taken)
        return torch.cat([*observations, *actions], 1)

    def evidence(self, recent: Tensor, lattice: torch.Size, coming: Tensor | None) -> Tensor:
        """What the backend observes.

        Only the encoder of a model without a step is given the `coming` action.
        """
        return self(recent if coming is None else torch.cat([recent, coming], 1))

    def absorb(
        self,
        backend: Backend,
        state: Any,
        recent: Tensor,
        lattice: torch.Size,
        coming: Tensor | None,
    ) -> Any:
        """The state once it has taken in `recent`."""
        return backend.observe(state, self.evidence(recent, lattice, coming))


def _latest(held: Tensor, new: Tensor) -> list[Tensor]:
    """The last columns of `held` and `new` side by side, as many as `held` has."""
    surplus = new.shape[1] - held.shape[1]
    return [new[:, surplus:]] if surplus >= 0 else [held[:, new.shape[1] :], new]


class Window(Encoder):
    """The last `history` observations and the actions between them, from which the backend prepares
    a fresh state.

    Args:
        gaps: whether each observation comes with a flag for each element, so that values may be
            missing.
        foresight: whether the network also sees the coming action.
        lags: the oldest observations, which serve only as the baseline of the others.
    """

    def __init__(
        self,
        observations: Codec,
        actions: Codec,
        network: Network,
        *,
        history: int,
        gaps: bool,
        foresight: bool,
        lags: int = 0,
    ) -> None:
        super().__init__()
        self.history = history
        self.takes_gaps = gaps
        self.flags = observations.elements if gaps else 0
        self.seen_width = (history - lags) * (observations.size + self.flags)
        self.taken_width = (history - 1) * actions.size
        if foresight:
            self.refuses = {
                "latent": "A state that is never stepped has no latent rollout, so stepless needs "
                "mode='reencode'."
            }
        taken = self.taken_width + foresight * actions.size
        self.extend(
            network(self._sight(Sight(history - lags, Form.of(observations), self.flags, taken)))
        )

    def _sight(self, window: Sight) -> Sight:
        """What the network sees, given what the window holds."""
        return window


class Direct(Encoder):
    """One observation as it is, for a model that has no learned encoder.

    Args:
        flags: how many follow it, to say what is present: none, one for the whole observation, or
            one for each element.
    """

    remembers = True
    takes_gaps = True

    def __init__(self, observations: Codec, history: int, flags: int) -> None:
        super().__init__()
        self.history = history
        self.flags = flags
        self.seen_width = observations.size + flags

    def _flags(self, present: Tensor) -> Tensor:
        return present.any(-1, keepdim=True) if self.flags == 1 else present


class Stream(Encoder):
    """One observation and the action that led to it, by which a recurrent backend corrects the
    state that it carries.

    The last entry of the evidence is 1, or 0 where the whole observation is missing and so must
    change nothing. The network gives the others.
    """

    remembers = True
    takes_gaps = True

    def __init__(
        self, observations: Codec, actions: Codec, network: Network, *, history: int
    ) -> None:
        super().__init__()
        self.history = history
        self.flags = observations.elements + 1
        self.seen_width = observations.size + self.flags
        self.taken_width = actions.size
        self.extend(network(Sight(1, Form.of(observations), self.flags, actions.size)))

    def _flags(self, present: Tensor) -> Tensor:
        return torch.cat([present, present.any(-1, keepdim=True)], -1)

    def evidence(self, recent: Tensor, lattice: torch.Size, coming: Tensor | None) -> Tensor:
        anything = recent[:, self.seen_width - 1 : self.seen_width]
        return torch.cat([self(recent), anything], 1)
