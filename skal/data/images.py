"""What holds for images whether a person or a model looks at them."""

import numpy as np
from PIL import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
#: Pillow raises these without the name of the file; the second, if warnings are errors.
TOO_LARGE = (Image.DecompressionBombError, Image.DecompressionBombWarning)


def on_white(image: Image.Image) -> Image.Image:
    """Return an image as RGB. Dropping its transparency could leave a drawing all black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    paper = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")


def stretched(pixels: np.ndarray) -> np.ndarray:
    """Return pixels of unknown range, perhaps standardised, as bytes; 0 to 1 stays so."""
    pixels = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    low, high = min(pixels.min(), 0), max(pixels.max(), 1)
    return np.round(255 * (pixels - low) / (high - low)).astype(np.uint8)
