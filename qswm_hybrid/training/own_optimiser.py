"""A user's own optimiser in the place of AdamW."""

import inspect
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from qswm_hybrid.networks.optimiser import Optimiser
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.loop import trainable


class OwnOptimiser(Optimiser):
    """A user's `torch.optim.Optimizer` in AdamW's place.

    The schedule scales whatever rates it has at each update.

    Args:
        given: an optimiser of the model's weights, or what makes one from them. That gets `lr=peak`
            if it takes one.
        peak: the rate that stands for the optimiser's own.
    """

    def __init__(
        self,
        model: nn.Module,
        given: torch.optim.Optimizer | Callable[..., object],
        peak: float,
        clip: float,
    ) -> None:
        super().__init__(model, clip=clip)
        own = given if isinstance(given, torch.optim.Optimizer) else _made(given, model, peak)
        if not {weight for group in own.param_groups for weight in group["params"]} <= set(
            model.parameters()
        ):
            raise QSWMError(
                "The optimizer holds weights that aren't this model's. Make it after "
                "model.build_for(data), or give its class, or a function of the parameters."
            )
        closure = inspect.signature(own.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise QSWMError(
                f"{type(own).__name__} needs a closure, which fit doesn't give. Loop over "
                "model.dataset."
            )
        self.own = own
        self.peak = peak

    def _step(self, rate: float) -> None:
        if self.clip:
            nn.utils.clip_grad_norm_(self.weights, self.clip)
        groups = [group for group in self.own.param_groups if "lr" in group]
        rates = [group["lr"] for group in groups]
        try:
            for group in groups:
                group["lr"] = group["lr"] * (rate / self.peak)
            self.own.step()
        finally:
            for group, own in zip(groups, rates, strict=True):
                group["lr"] = own


def _made(factory: Callable[..., object], model: nn.Module, rate: float) -> torch.optim.Optimizer:
    settled = isinstance(factory, partial) and "lr" in factory.keywords
    options = {"lr": rate} if "lr" in inspect.signature(factory).parameters and not settled else {}
    try:
        made = factory(trainable(model), **options)
    except (TypeError, ValueError) as error:
        raise QSWMError(
            f"optimizer(parameters) must give a torch.optim.Optimizer, but it raised {error!r}."
        ) from error
    if not isinstance(made, torch.optim.Optimizer):
        raise QSWMError(
            f"optimizer(parameters) must give a torch.optim.Optimizer, not a {type(made).__name__}."
        )
    return made
