"""ImageEncoder: images as the features of a timm model."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from skal._sklearn import Interval, InvalidParameterError
from skal.data import Rows
from skal.data.containers import on_host
from skal.data.images import open_photo
from skal.encoders.base import PretrainedEncoder, is_missing
from skal.encoders.cache import digest
from skal.nets.images import PHOTO_SIZE, WHITE, as_pixels, decode, image_of
from skal.nets.runtime import within_memory

_BLOCK_IMAGES = 128
#: Larger batches fall out of a CPU's cache.
_CPU_BATCH_PIXELS = 8 * PHOTO_SIZE**2
_MAX_KNOWN_FILES = 2**18
#: Part of a file's key in the cache. Raise it when a file comes to give other pixels.
_DECODING_VERSION = b"3"

#: A file, its content, or uint8 pixels with the channels last.
Item = Path | bytes | np.ndarray


class ImageEncoder(PretrainedEncoder):
    """Encode images with a pretrained timm model.

    X is a list, Series or one-column frame of files, their bytes or PIL images; an array
    or tensor of shape (n, H, W), (n, C, H, W) or (n, H, W, C); or a Dataset of any of them.
    Pixels run from 0 to 255 or, in an image of floats with none above 1, from 0 to 1. A
    missing image gives a row of zeros, and a file that cannot be read raises an OSError
    that names it. Results are cached by content and model. Read more in
    ``docs/encoders.md``.

    Parameters
    ----------
    model : str or path, default="timm/vit_small_patch14_dinov2.lvd142m"
        One of timm's models, by its own name or its Hugging Face name, which is downloaded
        on first use; or a folder with timm's ``config.json`` and weights. timm's prefixes
        "hf-hub:" and "local-dir:" may be given or left out.
    image_size : int or None, default=224
        The side of the square that images are resized to. For a vision transformer, take
        a multiple of its patch size: 14 for the default. None is the size that the model
        was trained on.
    center_crop : bool, default=True
        Whether an oblong image is cut down to the square at its centre. False keeps the
        whole picture, and squeezes it into the square.
    cache_dir : str or path, default=None
        A folder that keeps the results for other processes and later days. None keeps
        only the most recent ones, in memory.
    device : str, default="auto"
        A torch device; "auto" is a CUDA GPU if there is one.
    verbose : bool, default=True
        Whether work of over two seconds shows a progress bar.

    See Also
    --------
    TextEncoder : The same for texts.
    skal.nets.ResNetClassifier : Trains or fine-tunes the whole network.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from skal.encoders import ImageEncoder
    >>> ImageEncoder().transform(load_sample_images().filenames).shape  # doctest: +SKIP
    (2, 384)
    """

    _parameter_constraints = {
        **PretrainedEncoder._parameter_constraints,
        "image_size": [Interval(Integral, 1, None, closed="left"), None],
        "center_crop": ["boolean"],
    }
    center_crop = True  # for pickles that lack this parameter

    def __init__(
        self,
        model: str | os.PathLike[str] = "timm/vit_small_patch14_dinov2.lvd142m",
        *,
        image_size: int | None = PHOTO_SIZE,
        center_crop: bool = True,
        cache_dir: str | os.PathLike[str] | None = None,
        device: str | torch.device = "auto",
        verbose: bool = True,
    ) -> None:
        self.model = model
        self.image_size = image_size
        self.center_crop = center_crop
        self.cache_dir = cache_dir
        self.device = device
        self.verbose = verbose

    def _load_module(self) -> tuple[torch.nn.Module, Any]:
        name = str(self.model)
        module = _create_model(name)
        side, own_side = self._side(module), module.pretrained_cfg["input_size"][-1]
        if side != own_side and hasattr(module, "set_input_size"):
            module.set_input_size((side, side))
        elif side != own_side and module.pretrained_cfg.get("fixed_input_size"):
            raise InvalidParameterError(
                f"The model {name} takes only image_size={own_side}; got {side}."
            )
        return module.to(memory_format=torch.channels_last), np.zeros((1, 1), np.uint8)

    def _describe(self, module: Any) -> list[Any]:
        config = module.pretrained_cfg
        scaling = [config[name] for name in ("mean", "std", "interpolation")]
        return [
            repr(module),
            getattr(module, "global_pool", None),
            self._side(module),
            scaling,
        ]

    def _side(self, module: Any) -> int:
        return int(self.image_size or module.pretrained_cfg["input_size"][-1])

    def _blocks(self, column: Rows) -> list[list[int]]:
        rows = list(range(len(column)))
        return [rows[i : i + _BLOCK_IMAGES] for i in range(0, len(rows), _BLOCK_IMAGES)]

    def _read(self, cell: Any) -> Item | None:
        if is_missing(image := image_of(cell)):
            return None
        if isinstance(image, str | os.PathLike):
            return Path(image)
        if isinstance(image, bytes):
            return image
        if isinstance(image, Image.Image):
            return np.asarray(open_photo(image, image.size))
        return _as_bytes(image)

    def _content(self, item: Item) -> bytes:
        if isinstance(item, np.ndarray):
            return digest(repr(item.shape).encode(), np.ascontiguousarray(item))
        if isinstance(item, bytes):
            return digest(_DECODING_VERSION, item)
        file = item.stat()
        return _file_digest(
            item, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
        )

    def _forward(self, module: Any, items: list[Item]) -> torch.Tensor:
        config, side = module.pretrained_cfg, self._side(module)
        resample = Image.Resampling[config["interpolation"].upper()]
        read = partial(decode, side=side, resample=resample, center_crop=self.center_crop)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            pixels = torch.from_numpy(np.stack(list(pool.map(read, items))))
        weight = next(module.parameters())
        mean, std = 255 * torch.tensor(
            [config["mean"], config["std"]], device=weight.device
        )

        def embed(batch: torch.Tensor) -> torch.Tensor:
            scaled = (batch.to(weight.device) - mean) / std
            return module(scaled.to(weight.dtype).permute(0, 3, 1, 2))

        size = max(1, _CPU_BATCH_PIXELS // side**2) if weight.is_cpu else len(pixels)
        return torch.cat(
            [part for x in pixels.split(size) for part in within_memory(embed, x)]
        )


def _create_model(name: str) -> Any:
    import timm  # takes seconds

    source = ""
    if os.path.isdir(name):
        source = "local-dir:"
    elif "/" in name and ":" not in name:
        source = "hf-hub:"
    not_timms = InvalidParameterError(
        f"ImageEncoder takes timm's models, and {name} is not one. Look for timm's copy "
        "of it at huggingface.co/timm, or in timm.list_pretrained()."
    )
    if not (source or ":" in name or timm.is_model(name)):
        raise not_timms
    try:
        return timm.create_model(source + name, pretrained=True, num_classes=0)
    except KeyError as error:  # its config.json is that of another library
        raise not_timms from error


def _as_bytes(image: Any) -> np.ndarray:
    """Return one image as uint8. Its scale is judged by itself, never by its neighbours."""
    values = np.asarray(on_host(image)).copy()  # torch wants memory that it may write
    if values.dtype == np.uint16 and values.ndim > 1:  # as a 16-bit file
        return np.asarray(open_photo(values, values.shape[:2]))
    if values.dtype.kind not in "biuf":
        raise TypeError(
            "ImageEncoder takes one column of files, PIL images or pixels; got "
            f"{image!r:.40}."
        )
    pixels = as_pixels(values[None])[0].numpy()
    if pixels.shape[2] not in (1, 3, 4):
        raise ValueError(
            f"Images must be grey, RGB or RGBA; got {pixels.shape[2]} channels."
        )
    if pixels.min() < 0 or pixels.max() > 255:
        raise ValueError(
            f"Pixels must lie from 0 to 255 or from 0 to 1; got {pixels.min():g} to "
            f"{pixels.max():g}. The encoder applies the model's own normalisation."
        )
    if pixels.dtype != np.uint8:
        is_fraction = values.dtype.kind in "bf" and pixels.max() <= WHITE
        pixels = np.rint(255 * pixels if is_fraction else pixels).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


@lru_cache(maxsize=_MAX_KNOWN_FILES)
def _file_digest(path: Path, *version: int) -> bytes:
    """Read a file again only when the file system says that it has changed."""
    return digest(_DECODING_VERSION, path.read_bytes())
