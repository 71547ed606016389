"""Decoding an image as it is meant to be seen: upright, in 8-bit RGB."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mmflow.data.example import BadMedia

MAX_PIXELS = 80_000_000
# Pillow can also open PostScript, by running another program on it.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


def load_image(source: Path | np.ndarray, least_side: int | None) -> Image.Image:
    """Decode an image as upright 8-bit RGB, or raise `BadMedia`.

    Args:
        source: An image file, or an array of pixels.
        least_side: The side in pixels that the caller needs. A large JPEG is decoded at a reduced
            size, whose sides are still at least twice this. None decodes it at full size.
    """
    if isinstance(source, np.ndarray):
        return _to_rgb(Image.fromarray(source))
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if least_side:
                file.draft(None, (2 * least_side, 2 * least_side))
            image = ImageOps.exif_transpose(file)
            if file.format == "PPM" and image.mode == "I":  # Pillow's mode for a PGM of 16 bits
                image = image.convert("I;16")
            return _to_rgb(image)
    except Image.DecompressionBombError:
        raise BadMedia(f"has over {MAX_PIXELS:,} pixels. Scale it down") from None
    except Image.UnidentifiedImageError:
        raise BadMedia(f"is not an image in one of {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadMedia(f"is damaged or cut off ({error})") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip it at 255
        pixels = np.asarray(image)
        # Scanners and cameras store 8, 10, 12 or 14 bits in 16, and would come out nearly black.
        depth = next(bits for bits in (8, 10, 12, 14, 16) if int(pixels.max()) < 1 << bits)
        image = Image.fromarray((pixels >> (depth - 8)).astype(np.uint8))
    if image.mode == "F" or image.mode == "I":
        raise BadMedia("has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def centre_square(image: Image.Image, size: int, share: float = 1, filter: int = 3) -> np.ndarray:
    """Crop the square at an image's centre, and resize it to an array of shape (size, size, 3).

    Args:
        image: An RGB image.
        size: The side of the result, in pixels.
        share: The side of the crop, as a fraction of the image's shorter side.
        filter: Pillow's resampling filter. The default is bicubic.
    """
    side = min(image.size) * share
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return np.asarray(image.resize((size, size), filter, (left, top, left + side, top + side)))


def shift_frames(frames: np.ndarray, down: int, across: int) -> np.ndarray:
    """Shift frames of shape (frames, height, width, ...) by whole pixels, down and to the right.

    A negative shift goes the other way. The edge pixels are repeated to fill the gap.
    """
    for axis, shift in (1, down), (2, across):
        size = frames.shape[axis]
        if shift:
            frames = frames.take((np.arange(size) - shift).clip(0, size - 1), axis)
    return frames
