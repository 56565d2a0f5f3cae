"""The default networks for images. They are factories, just as a user's own are."""

import math

from torch import nn

from qswm_hybrid.networks.layers import ACTIVATIONS, Activation, perceptron, require_weights

_PATCH = 4  # the side of the pixels that the first layer strides over, and that the last one paints
_CHANNELS = 16
_MOST_CELLS = 8  # on a side of the grid that the dense layers meet


def _grids(height: int, width: int) -> list[tuple[int, int]]:
    """The grid of patches, and its halves down to one that is small enough."""
    grids = [(math.ceil(height / _PATCH), math.ceil(width / _PATCH))]
    while max(grids[-1]) > _MOST_CELLS:
        grids.append((math.ceil(grids[-1][0] / 2), math.ceil(grids[-1][1] / 2)))
    return grids


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    require_weights(inputs, outputs, kernel, kernel)
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)


def image_encoder(
    shape: tuple[int, ...],
    size: int,
    hidden: tuple[int, ...] = (128,),
    activation: Activation = "silu",
) -> nn.Sequential:
    """From (batch, channels, height, width) to (batch, size): strided convolutions, then dense
    layers.

    >>> import torch
    >>> image_encoder((4, 32, 32), 10)(torch.zeros(5, 4, 32, 32)).shape
    torch.Size([5, 10])
    """
    channels, height, width = shape
    grids = _grids(height, width)
    layers = [
        _convolution(channels, _CHANNELS, 2 * _PATCH - 1, _PATCH),
        ACTIVATIONS[activation](),
    ]
    for _ in grids[1:]:
        layers += [_convolution(_CHANNELS, _CHANNELS, 3, stride=2), ACTIVATIONS[activation]()]
    dense = perceptron([_CHANNELS * math.prod(grids[-1]), *hidden, size], activation)
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def image_decoder(
    size: int,
    shape: tuple[int, ...],
    hidden: tuple[int, ...] = (128,),
    activation: Activation = "silu",
) -> nn.Sequential:
    """From (batch, size) to (batch, channels, height, width): the mirror image of `image_encoder`.

    >>> import torch
    >>> image_decoder(10, (3, 50, 70))(torch.zeros(5, 10)).shape
    torch.Size([5, 3, 50, 70])
    """
    channels, height, width = shape
    *finer, coarsest = _grids(height, width)
    dense = perceptron([size, *reversed(hidden), _CHANNELS * math.prod(coarsest)], activation)
    layers = [*dense, ACTIVATIONS[activation](), nn.Unflatten(1, (_CHANNELS, *coarsest))]
    for grid in reversed(finer):
        layers += [
            nn.Upsample(grid),
            _convolution(_CHANNELS, _CHANNELS, 3),
            ACTIVATIONS[activation](),
        ]
    patches = _convolution(_CHANNELS, channels * _PATCH**2, 3)
    # A negative margin drops what the last patches paint beyond the picture.
    crop = nn.ZeroPad2d((0, -(-width % _PATCH), 0, -(-height % _PATCH)))
    return nn.Sequential(*layers, patches, nn.PixelShuffle(_PATCH), crop)
