"""What holds for images whether a person or a model looks at them."""

from PIL import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def on_white(image: Image.Image) -> Image.Image:
    """Return an image as RGB. Dropping its transparency could leave a drawing all black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    paper = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
