"""Images in any form, as batches of channels-last pixels on a device."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from skal.data.containers import (
    RowView,
    count_rows,
    input_of,
    is_lazy,
    on_host,
    spread_positions,
    take_rows,
)
from skal.data.images import Photo, open_photo, unwrapped
from skal.nets.inputs import as_items
from skal.nets.runtime import send

PHOTO_SIZE = 224
#: The brightest pixel, up to rounding, of an image that runs from 0 to 1.
WHITE = 1.001
_SAMPLE_ROWS = 256
_BLOCK_ROWS = 512
_MAX_RAM_BYTES = 2**33


class ImageSet:
    """Reads rows of an array, a lazy Dataset or a list of files.

    A file is decoded once. Arrays and files stay on a GPU if they fit; a memory map or
    a Dataset is only ever read a batch at a time.
    """

    def __init__(self, X: Any, size: int | None, device: torch.device) -> None:
        if not count_rows(X := as_items(X)):
            raise ValueError("X has no images.")
        self.source, self.device = X, device
        self.is_array = getattr(X, "ndim", 1) > 1
        first = None if self.is_array else image_of(X[0])
        self.is_photos = isinstance(first, Photo)
        self.size = size or (self._natural_size() if self.is_photos else None)
        self.is_streamed = is_lazy(X) or isinstance(X, np.memmap)
        self._pixels = _RowCache(len(self), device)
        self._features: dict[Any, _RowCache] = {}

    def __len__(self) -> int:
        return count_rows(self.source)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.pixels(np.array([row]))[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the caches behind, and with them all that is on a GPU."""
        return _reopen, (on_host(self.source), self.size, self.device)

    @staticmethod
    def of(X: Any, size: int | None, device: torch.device) -> tuple["ImageSet", np.ndarray]:
        """Return the set that holds the rows of X, and their positions in it."""
        if isinstance(X, RowView) and isinstance(X.base, ImageSet):
            return X.base, X.rows
        images = X if isinstance(X, ImageSet) else ImageSet(X, size, device)
        return images, np.arange(len(images))

    @cached_property
    def sample(self) -> torch.Tensor:
        """Evenly spaced images, on the host, from which shape and scale are judged."""
        n_rows = min(_SAMPLE_ROWS, max(1, len(self) // 2))
        return self.pixels(spread_positions(len(self), n_rows)).cpu()

    def pixels(self, rows: np.ndarray) -> torch.Tensor:
        """Return uint8 or float32 pixels of shape (rows, height, width, channels)."""
        is_kept = not self.is_streamed and (self.is_photos or self._fits_on_gpu)
        batch = self._pixels.get(rows, self._read) if is_kept else self._read(rows)
        return send(batch, self.device)

    def features(self, rows: np.ndarray, module: Any) -> torch.Tensor:
        """Return what a frozen ResNet makes of the rows, computing each only once."""

        def embed(rows: np.ndarray) -> torch.Tensor:  # the pixels are never needed again
            return module.embed(self._read(rows).to(self.device))

        scale = (module.format.mean, module.format.std)
        if scale not in self._features:
            self._features[scale] = _RowCache(len(self), self.device)
        return self._features[scale].get(rows, embed).to(self.device)

    @cached_property
    def _fits_on_gpu(self) -> bool:
        return _has_room(self.device, len(self) * self._read(np.array([0])).nbytes)

    def _read(self, rows: np.ndarray) -> torch.Tensor:
        if self.is_array:
            return as_pixels(self.source[rows])
        items = [image_of(self.source[row]) for row in rows.tolist()]
        if not self.is_photos:
            return as_pixels(_stack(items))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.from_numpy(np.stack(list(pool.map(self._decode, items))))

    def _decode(self, photo: Any) -> np.ndarray:
        return decode(photo, self.size or PHOTO_SIZE, Image.Resampling.BILINEAR)

    def _natural_size(self) -> int:
        """Return the largest short side of a few photographs, up to 224."""
        rows = spread_positions(len(self), 16).tolist()
        sides = [
            min(open_photo(image_of(self.source[row]), (PHOTO_SIZE,) * 2).size)
            for row in rows
        ]
        return min(max(sides), PHOTO_SIZE)


class ImageRows(RowView):
    """Some rows of an `ImageSet`, which go to another process without the others."""

    def __reduce__(self) -> tuple[Any, ...]:
        images = self.base
        source = on_host(take_rows(images.source, self.rows))
        # With the whole set's sample, so that a net starts alike in any process.
        return _reopen, (source, images.size, images.device), {"sample": images.sample}


def _reopen(source: Any, size: int | None, device: torch.device) -> ImageSet:
    is_gone = device.type == "cuda" and not torch.cuda.is_available()
    return ImageSet(source, size, torch.device("cpu") if is_gone else device)


def _has_room(device: torch.device, n_bytes: int) -> bool:
    """Tell whether a GPU can keep this much, and leave two thirds for training."""
    return device.type == "cuda" and n_bytes < torch.cuda.mem_get_info(device)[0] / 3


def decode(
    photo: Any, side: int, resample: Image.Resampling, center_crop: bool = True
) -> np.ndarray:
    """Return the centre of a file or PIL image, or all of it, as a square of RGB bytes."""
    resize = ImageOps.fit if center_crop else Image.Image.resize
    return np.asarray(resize(open_photo(photo, (side, side)), (side, side), resample))


def image_of(item: Any) -> Any:
    """Return a Dataset's image, also from a dict that holds only that and a label."""
    item = unwrapped(input_of(item))
    is_wrapped = isinstance(item, dict) and len(item) == 1
    return unwrapped(next(iter(item.values()))) if is_wrapped else item


def _stack(images: list[Any]) -> Any:
    if len(shapes := {tuple(np.shape(image)) for image in images}) > 1:
        raise ValueError(
            f"Arrays of pixels must have one shape; got {sorted(shapes)[:3]}. Files and "
            "PIL images may differ, so pass Image.fromarray(pixels) for each."
        )
    return torch.stack(images) if torch.is_tensor(images[0]) else np.stack(images)


def as_pixels(batch: Any) -> torch.Tensor:
    """Return a batch as uint8 or float32, of shape (rows, height, width, channels)."""
    batch = torch.as_tensor(batch)
    if batch.ndim not in (3, 4):
        raise ValueError(
            "Images must be paths, or have the shape (n, H, W), (n, C, H, W) or "
            f"(n, H, W, C); got rows of shape {tuple(batch.shape[1:])}."
        )
    if batch.ndim == 3:
        batch = batch[..., None]
    elif batch.shape[1] < batch.shape[3]:  # there are fewer channels than pixels a side
        batch = batch.permute(0, 2, 3, 1)
    if batch.dtype != torch.uint8 and not (batch := batch.float()).isfinite().all():
        raise ValueError("The images contain NaN or infinity.")
    return batch.contiguous()


class _RowCache:
    """Computes each row when it is first read, and keeps it wherever all of them fit."""

    def __init__(self, n_rows: int, device: torch.device) -> None:
        self.device = device
        self.is_known = np.zeros(n_rows, dtype=bool)
        self.values = torch.empty(0)

    def get(self, rows: np.ndarray, compute: Callable[[np.ndarray], Any]) -> torch.Tensor:
        missing = np.unique(rows[~self.is_known[rows]])
        for start in range(0, len(missing), _BLOCK_ROWS):
            block = missing[start : start + _BLOCK_ROWS]
            values = compute(block)
            if not len(self.values):
                self.values = self._allocate(values)
            self.values[block] = values.to(self.values.device)
            self.is_known[block] = True
        return self.values[send(torch.as_tensor(rows), self.values.device)]

    def _allocate(self, like: torch.Tensor) -> torch.Tensor:
        shape = (len(self.is_known), *like.shape[1:])
        n_bytes = len(self.is_known) * like[0].nbytes
        if _has_room(self.device, n_bytes):
            return like.new_empty(shape, device=self.device)
        if n_bytes < _MAX_RAM_BYTES:
            return like.new_empty(shape, device="cpu")
        with tempfile.TemporaryFile() as file:
            return torch.from_numpy(np.memmap(file, like.cpu().numpy().dtype, shape=shape))
