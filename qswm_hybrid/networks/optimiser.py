"""What follows a backward pass: clipping, AdamW and a moving average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Optimiser:
    """`torch.optim.AdamW`'s own kernel, without the bookkeeping around it, which takes longer than
    a small rollout.

    Args:
        model: its weights are trained, unless they are frozen. One that gets no gradient in an
            update stays as it is.
        betas: how much of its two moments Adam keeps in an update.
        decay: the decoupled weight decay of the linear layers' matrices.
        clip: the largest norm of a gradient, or 0 for no limit.
    """

    def __init__(
        self,
        model: nn.Module,
        betas: tuple[float, float] = (0.9, 0.999),
        decay: float = 0.0,
        clip: float = 0.0,
    ) -> None:
        matrices = {layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)}
        trained = [
            weight for weight in model.parameters() if weight.requires_grad and weight.numel()
        ]
        self.clip = clip
        self.settings = {
            "beta1": betas[0],
            "beta2": betas[1],
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }
        self.weights: list[Tensor] = [*sorted(trained, key=lambda weight: weight not in matrices)]
        self.decays = [decay if weight in matrices else 0.0 for weight in self.weights]
        # Adam's state for each tensor of weights, under torch's names for it.
        self.moments = [
            {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self.weights
        ]
        self.means = [weight.detach().clone() for weight in self.weights]

    def descend(self, loss: Tensor, rate: float, share: float = 1.0) -> None:
        """Take one step at a learning `rate`, and move the average a `share` of the way to the new
        weights.
        """
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        with torch.no_grad():
            self._step(rate)
            torch._foreach_lerp_(self.means, self.weights, share)

    def _step(self, rate: float) -> None:
        groups: dict[tuple[float, torch.dtype], list[tuple[Tensor, ...]]] = {}
        slopes = []
        for weight, decay, moments in zip(self.weights, self.decays, self.moments, strict=True):
            if (slope := weight.grad) is not None:
                groups.setdefault((decay, weight.dtype), []).append(
                    (weight, slope, *moments.values())
                )
                slopes.append(slope)
        excess = self._excess(slopes)
        for (decay, _), group in groups.items():
            weights, own, steps, first, second = zip(*group, strict=True)
            torch._foreach_add_(steps, [steps[0].new_ones(())] * len(steps))
            settings = {"lr": rate, "weight_decay": decay, "grad_scale": excess, **self.settings}
            torch._fused_adamw_(weights, own, first, second, (), steps, **settings)  # type: ignore[call-overload]

    def _excess(self, slopes: list[Tensor]) -> Tensor | None:
        """What the gradient is to be divided by, if it is too long."""
        if not (self.clip and slopes):
            return None
        norm = torch.linalg.vector_norm(torch._utils._flatten_dense_tensors(slopes))
        excess = (norm.item() + 1e-6) / self.clip
        return None if excess <= 1 else norm.new_tensor(excess, dtype=torch.float32)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """While entered, the model has the averaged weights."""
        self._exchange()
        try:
            yield
        finally:
            self._exchange()

    def _exchange(self) -> None:
        for weight, mean in zip(self.weights, self.means, strict=True):
            weight.data, mean.data = mean.data, weight.data

    def state(self) -> dict[str, dict[str, Tensor]]:
        """The averages and the moments, in named groups."""
        means = {str(index): mean for index, mean in enumerate(self.means)}
        return {"means": means} | {
            f"adam{index}": moments for index, moments in enumerate(self.moments)
        }

    def resume(self, stored: dict[str, dict[str, Tensor]]) -> None:
        """Take up a `state`.

        Weights that have never had a gradient may lack their moments there.
        """
        for group, tensors in self.state().items():
            for name, value in stored.get(group, {}).items():
                tensors[name].copy_(value)
