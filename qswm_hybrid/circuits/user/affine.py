"""Proving that a gate's angle is affine in the weights and inputs, by watching how it is formed.

Sampled values can't prove it, as a clip or a threshold hides between any of them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qswm_hybrid.circuits.program.gates import Affine


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These tell nothing of a tensor's values.
_METADATA = _names(
    "shape size ndim dim numel len dtype device is_cuda is_complex is_floating_point "
    "requires_grad hash repr zeros_like ones_like new_zeros new_ones result_type"
)
# These are linear in all their tensors together.
_LINEAR = _names(
    "getitem setitem iter unbind select narrow index_select take gather split chunk stack hstack "
    "vstack cat concat concatenate reshape view flatten unflatten ravel squeeze unsqueeze expand "
    "broadcast_to repeat tile T mT t transpose permute swapaxes movedim moveaxis flip roll "
    "diagonal atleast_1d clone contiguous as_tensor to type double float cpu real imag neg "
    "negative pos positive add radd iadd sub rsub isub subtract sum mean cumsum index_add "
    "type_as expand_as"
)
# These are linear in one tensor while the others are constant.
_PRODUCTS = _names("mul rmul imul multiply matmul rmatmul mm mv dot tensordot outer einsum")
_QUOTIENTS = _names("div truediv itruediv divide true_divide")


class Watch(TorchFunctionMode):
    """While entered, checks each torch operation on a tensor that requires a gradient.

    Attributes:
        breach: the first operation that wasn't affine, cut the gradient, or showed a value to
            Python, which might branch on it. While there is none, a tensor depends on the variables
            just if it requires a gradient.
    """

    def __init__(self) -> None:
        super().__init__()
        self.breach: str | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = _name(func)
        if not any(_variables(_read(name, args, kwargs))):
            return func(*args, **kwargs)
        affine = torch.is_grad_enabled() and _is_affine(name, args, kwargs)
        result = func(*args, **kwargs)
        written = args[0] if name == "setitem" else result
        if not (affine and all(each.requires_grad for each in _tensors(written))):
            self.breach = self.breach or name
        return result


def coefficients(angle: Any, variables: Tensor) -> Affine:
    """Read an angle that was formed from the vector `variables` under a `Watch` with no breach."""
    if not (isinstance(angle, Tensor) and angle.requires_grad):
        return Affine(float(angle.real))
    angle = angle.real
    (slopes,) = torch.autograd.grad(angle, variables, retain_graph=True, materialize_grads=True)
    sources = slopes.nonzero()[:, 0]
    offset = angle.item() - torch.dot(slopes, variables).item()
    return Affine(offset, tuple(zip(sources.tolist(), slopes[sources].tolist(), strict=True)))


def _name(func: Any) -> str:
    """Without the underscores of an operator or of an operation in place.

    A property goes by its own name.
    """
    named = func.__self__ if func.__name__ == "__get__" else func
    return getattr(named, "__name__", "a property").strip("_")


def _read(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """The arguments whose values an operation reads. The others give only a type or a shape."""
    if name in _METADATA:
        return []
    if name in ("to", "type_as", "expand_as"):
        return args[:1]
    return [args[1:] if name == "new_tensor" else args, kwargs]


def _is_affine(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if name in _PRODUCTS:
        return sum(_variables([args, kwargs])) == 1
    if name in _QUOTIENTS:
        return not kwargs and not any(_variables(args[1:]))
    return name in _LINEAR


def _variables(nested: Any) -> Iterator[bool]:
    return (each.requires_grad for each in _tensors(nested))


def _tensors(nested: Any) -> Iterator[Tensor]:
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, list | tuple | dict):
        for each in nested.values() if isinstance(nested, dict) else nested:
            yield from _tensors(each)
