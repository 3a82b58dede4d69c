"""A convolution that is quick on the small feature maps of a ResNet's last layers."""

import math
from typing import Any

import torch
from torch import nn

_MAX_OUTPUT_PIXELS = 16
_MIN_CHANNELS = 256


class SmallMapConv2d(nn.Conv2d):
    """In bfloat16 on a CPU, computes an output of a few pixels as two matrix products.

    There the usual kernels spend longer on rearranging the weights than on using them.
    """

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Return what `nn.Conv2d` does, for square kernels that are padded by half."""
        is_small = math.prod(self._output_shape(maps)) <= _MAX_OUTPUT_PIXELS
        if is_small and maps.is_cpu and maps.dtype == torch.bfloat16:
            return self._by_products(maps)
        return super().forward(maps)

    def _output_shape(self, maps: torch.Tensor) -> list[int]:
        return [math.ceil(side / self.stride[0]) for side in maps.shape[2:]]

    def _by_products(self, maps: torch.Tensor) -> torch.Tensor:
        (height, width), shape = maps.shape[2:], self._output_shape(maps)
        # The patches of one-hot images say which pixel lies under each tap of the kernel.
        one_hot = torch.eye(height * width, dtype=maps.dtype).view(-1, 1, height, width)
        geometry: Any = self.kernel_size, self.dilation, self.padding, self.stride
        taps = nn.functional.unfold(one_hot, *geometry).permute(2, 1, 0).flatten(0, 1)
        patches = torch.bmm(taps.expand(len(maps), -1, -1), maps.flatten(2).mT)
        weights = self.weight.permute(0, 2, 3, 1).flatten(1)
        output = nn.functional.linear(patches.view(len(maps), *shape, -1), weights)
        return output.permute(0, 3, 1, 2)


def speed_up_small_maps(body: nn.Module) -> None:
    """Make each wide convolution of a ResNet a `SmallMapConv2d`, with the same weights."""
    for layer in body.modules():
        if type(layer) is nn.Conv2d and layer.in_channels >= _MIN_CHANNELS:
            layer.__class__ = SmallMapConv2d
