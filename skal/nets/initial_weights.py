"""Starting weights from which a ResNet learns well on few images.

The ideas are from Keller Jordan's airbench (arXiv 2404.00498).
"""

import torch
from torch import nn

#: Patches hardly vary along a direction under this share of a pixel's variance.
_MIN_VARIANCE = 5e-4
#: At torch's 0.1, a short run would end before its running statistics have caught up.
_NORM_MOMENTUM = 0.3


def start_quickly(body: nn.Module) -> None:
    """Make 3 × 3 convolutions begin as identities, and batch norm adapt fast."""
    for layer in body.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            nn.init.dirac_(layer.weight[: layer.in_channels])
        elif isinstance(layer, nn.BatchNorm2d):
            layer.momentum = _NORM_MOMENTUM


@torch.no_grad()
def whiten(stem: nn.Conv2d, images: torch.Tensor) -> None:
    """Set filters to the principal directions of the images' patches, and their negatives.

    A stem with too few filters for all directions is left as it is.
    """
    n_directions = stem.weight[0].numel()
    if 2 * n_directions > stem.out_channels:
        return
    padding = int(min(images.shape[2:]) < 3)  # or there would be no patch
    by_image = nn.functional.unfold(images, stem.kernel_size, padding=padding)
    patches = by_image.mT.flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    is_real = variances > _MIN_VARIANCE
    filters = (directions[:, is_real] / variances[is_real].sqrt()).T
    filters = torch.cat([filters, -filters]).view(-1, *stem.weight.shape[1:])
    stem.weight[: len(filters)] = filters
