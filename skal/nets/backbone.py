"""The ResNet module, and where its pretrained weights come from."""

import math
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torchvision.models import get_model, get_model_weights

from skal._sklearn import InvalidParameterError
from skal.nets.images import PHOTO_SIZE, WHITE
from skal.nets.initial_weights import start_quickly, whiten
from skal.nets.runtime import fast_precision, within_memory

_MAX_SMALL_SIDE = 64
_SCALE_RATIO = 50
#: Undoes what the pretrained stem shrinks; more only blurs, and costs time.
_MAX_ENLARGEMENT = 4
_IMAGENET_SCALE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STEM_PIXELS = 2**16
#: Values in the largest feature map of a scoring batch: what stays in a CPU's cache, and
#: on a GPU, 256 MiB in half precision. A pass holds about four such maps at once.
_CPU_MAP_VALUES, _GPU_MAP_VALUES = 2**23, 2**27
_MIN_SCORED_ROWS, _MAX_SCORED_ROWS = 8, 2048


@dataclass(frozen=True)
class ImageFormat:
    """Height, width and channels; each channel's scale; and the largest value seen."""

    shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    peak: float

    @classmethod
    def of(cls, sample: torch.Tensor, is_pretrained: bool) -> Self:
        """Judge by a sample; pretrained weights get the scale that they were made with."""
        shape, values = tuple(sample.shape[1:]), sample.float().flatten(0, 2)
        peak = values.abs().max().item()
        is_bytes = sample.dtype == torch.uint8 or _SCALE_RATIO < peak <= 255
        if is_pretrained and values.min() >= 0 and (is_bytes or peak <= WHITE):
            mean, std = (255 if is_bytes else 1) * torch.tensor(_IMAGENET_SCALE)
        else:
            values = values.expand(-1, 3) if is_pretrained and shape[2] == 1 else values
            mean, std = values.mean(0), values.std(0, correction=0)
        return cls(shape, tuple(mean.tolist()), tuple(std.where(std > 0, 1).tolist()), peak)

    def check_scale(self, pixels: torch.Tensor) -> None:
        """Refuse pixels from 0 to 1 where the net knows 0 to 255, and the reverse."""
        peak = pixels.float().abs().max().item()
        is_small = pixels.is_floating_point() and 0 < peak <= WHITE
        if (is_small and self.peak > _SCALE_RATIO) or peak > _SCALE_RATIO * self.peak > 0:
            raise ValueError(
                f"The net was fitted on pixels up to {self.peak:g}, and these reach "
                f"{peak:g}. Scale them alike."
            )


class ResNet(nn.Module):
    """A torchvision ResNet that takes raw channels-last pixels, or its own features."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        images: ImageFormat,
        n_classes: int,
        architecture: str,
        weights: Any,
        frozen: bool,
        image_size: int | None,
    ) -> None:
        super().__init__()
        self.format, self.frozen, self.channels = images, frozen, images.shape[2]
        side = image_size
        if side is None and weights is not None:
            side = min(PHOTO_SIZE, _MAX_ENLARGEMENT * max(images.shape[:2]))
        self.input_size = (side, side) if side else images.shape[:2]
        if weights is None:
            self.body = _new_body(architecture, self.channels, max(self.input_size))
        elif self.channels in (1, 3):
            self.body = _pretrained_body(architecture, weights)
        else:
            raise ValueError(
                f"Pretrained weights take grey or RGB images, not {self.channels} channels."
            )
        self.head = nn.Linear(self.body.fc.in_features, n_classes)
        self.body.fc = nn.Identity()
        self.body.requires_grad_(not frozen).to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.tensor(images.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(images.std)[:, None, None])
        self.train()

    def train(self, mode: bool = True) -> "ResNet":
        """Set the mode; a frozen body keeps its batch statistics."""
        super().train(mode)
        self.body.train(mode and not self.frozen)
        return self

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return logits."""
        return self.head(inputs if inputs.ndim == 2 else self.features(inputs))

    def features(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the penultimate layer."""
        images = self._prepare(pixels)
        with fast_precision(images.device):
            return self.body(images).float()

    @torch.no_grad()
    def embed(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return `features` without gradients, for any number of images."""
        batches = pixels.split(self.scoring_rows())
        return torch.cat(
            [part for x in batches for part in within_memory(self.features, x)]
        )

    def scoring_rows(self) -> int:
        """Return how many images to score at once."""
        has_small_stem = self.body.conv1.stride == (1, 1)
        # The first stage has an eighth of the last one's channels. The usual stem's own
        # output is as large as any: 64 channels on a quarter of the pixels.
        per_pixel = self.head.in_features // 8 if has_small_stem else 64 // 4
        budget = _GPU_MAP_VALUES if self.mean.is_cuda else _CPU_MAP_VALUES
        n_rows = budget // (per_pixel * math.prod(self.input_size))
        return min(max(n_rows, _MIN_SCORED_ROWS), _MAX_SCORED_ROWS)

    def adapt_stem(self, pixels: torch.Tensor) -> None:
        """Fit the first layer of an untrained net to a sample of images."""
        few = pixels[:: max(1, len(pixels) * math.prod(self.input_size) // _STEM_PIXELS)]
        whiten(self.body.conv1, self._prepare(few.to(self.mean.device)).cpu())

    def _prepare(self, pixels: torch.Tensor) -> torch.Tensor:
        if pixels.shape[3] != self.channels:
            raise ValueError(
                f"The net was fitted on {self.channels} channels; got {pixels.shape[3]}."
            )
        images = pixels.float().permute(0, 3, 1, 2)
        if images.shape[2:] != self.input_size:
            images = nn.functional.interpolate(
                images,
                self.input_size,
                mode="bilinear",
                antialias=images.shape[2] > self.input_size[0],
            )
        scaled = (images - self.mean) / self.std
        return scaled.contiguous(memory_format=torch.channels_last)


def _new_body(architecture: str, channels: int, side: int) -> Any:
    body = get_model(architecture)
    start_quickly(body)
    if side <= _MAX_SMALL_SIDE:  # the usual stem would shrink these fourfold at once
        body.conv1 = nn.Conv2d(channels, 64, 3, 1, 1, bias=False)
        body.maxpool = nn.Identity()
    else:
        body.conv1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    nn.init.kaiming_normal_(body.conv1.weight, mode="fan_out", nonlinearity="relu")
    return body


def _pretrained_body(architecture: str, weights: Any) -> Any:
    changed = os.path.getmtime(weights) if os.path.isfile(str(weights)) else None
    saved = _read_weights(architecture, weights, changed)
    with torch.device("meta"):  # skips a random start that would be overwritten
        body = get_model(architecture)
    state = {name: value.clone() for name, value in saved.items() if name[:3] != "fc."}
    try:
        missing, unexpected = body.load_state_dict(state, strict=False, assign=True)
        wrong = [name for name in (*missing, *unexpected) if name[:3] != "fc."]
    except RuntimeError:
        wrong = ["the shapes of its layers"]
    if wrong:
        raise InvalidParameterError(
            f"The weights {weights} do not fit architecture={architecture!r}: "
            f"see {wrong[0]}."
        )
    return body


@lru_cache(maxsize=1)  # every round of a run starts from the same weights
def _read_weights(architecture: str, weights: Any, changed: float | None) -> Any:
    name = str(weights)
    if changed is None and not name.endswith((".pt", ".pth", ".bin", ".safetensors")):
        if "/" in name:
            return load_file(hf_hub_download(name, "model.safetensors"))
        return _torchvision_weights(architecture, name).get_state_dict(progress=False)
    if name.endswith(".safetensors"):
        return load_file(name)
    return torch.load(name, map_location="cpu", weights_only=True)


def _torchvision_weights(architecture: str, name: str) -> Any:
    """Look up a name such as "DEFAULT" or "ResNet18_Weights.IMAGENET1K_V1"."""
    known = get_model_weights(architecture)
    family, _, version = name.rpartition(".")
    if family.endswith("_Weights") and family != known.__name__:
        raise InvalidParameterError(
            f"The weights {name} do not fit architecture={architecture!r}: they are for "
            f"{family.removesuffix('_Weights').lower()!r}."
        )
    if family not in ("", known.__name__) or version not in known.__members__:
        raise InvalidParameterError(
            f"weights must be a file, a hub name like 'timm/{architecture}.a1_in1k', "
            f"or one of {list(known.__members__)}; got {name!r}."
        )
    return known[version]
