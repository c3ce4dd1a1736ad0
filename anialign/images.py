"""Still images, as a viewer shows them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from anialign.errors import BadMedia

MOST_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def read_image(path: Path) -> np.ndarray:
    """RGB, uint8 [height, width, 3]."""
    try:
        if path.exists() and not path.is_file():
            raise BadMedia(f"{path}: not a regular file.")
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise BadMedia(
                    f"{path}: {image.width}×{image.height} is over {MOST_PIXELS // 10**6} megapixels. Scale it down."
                )
            return flattened(ImageOps.exif_transpose(image))
    except FileNotFoundError as error:
        raise BadMedia(f"{path}: no such file.") from error
    except UnidentifiedImageError as error:
        raise BadMedia(f"{path}: not an image.") from error
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise BadMedia(f"{path}: the image cannot be decoded ({error}).") from error


def flattened(image: Image.Image) -> np.ndarray:
    """Transparent parts become white, as on a page; dropping alpha would show whatever colour lies under them."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    page = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(page, image.convert("RGBA")).convert("RGB"))


def fitted(image: np.ndarray, width: int, height: int, pad: bool = False) -> np.ndarray:
    """Scales, then crops about the centre or pads with black. Never stretches."""
    fit = ImageOps.pad if pad else ImageOps.fit
    return np.array(fit(Image.fromarray(image), (width, height), Image.Resampling.LANCZOS))


def write_png(path: Path, image: np.ndarray) -> None:
    # Stored, not deflated: zlib builds differ in their bytes, and these files are named by content.
    Image.fromarray(image).save(path, "PNG", compress_level=0)
