"""What a simulator is given, a step circuit, and what it gives back."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

Evolution = Callable[[Tensor, Tensor], Tensor]
"""A step with its weights bound: (vectors, angles of shape (batch, angle_count)) -> vectors.

They are complex unit vectors of all the wires, with the ancillas.
"""


class StepCircuit(Protocol):
    """A hashable PennyLane quantum function on `ancillas + qubits` wires.

    The ancillas are the first wires. They enter in |0> and are discarded after the step. Wire 0 is
    the most significant bit of a basis state's index.
    """

    @property
    def qubits(self) -> int: ...

    @property
    def ancillas(self) -> int: ...

    @property
    def weight_shape(self) -> tuple[int, ...]: ...

    @property
    def angle_count(self) -> int: ...

    @property
    def unitary(self) -> bool:
        """Whether it has neither channels nor measurements."""

    def __hash__(self) -> int: ...

    def __call__(self, weights: Any, angles: Any) -> None:
        """Queue the gates.

        `weights` are shared by the batch, and `angles` is the vector of one row.
        """
