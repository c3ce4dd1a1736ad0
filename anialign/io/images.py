"""These functions read still images as a viewer shows them, and resize and write them."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError

from anialign.errors import BadMedia

MOST_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".avif", ".bmp", ".jpeg", ".jpg", ".png", ".tga", ".tif", ".tiff", ".webp")


def read_image(path: Path) -> np.ndarray:
    """Return a picture as RGB, uint8 [height, width, 3]."""
    try:
        if path.exists() and not path.is_file():
            raise BadMedia(f"{path}: not a regular file.")
        with _opened(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise BadMedia(
                    f"{path}: {image.width}×{image.height} is over {MOST_PIXELS // 10**6} megapixels. Scale it down."
                )
            return flattened(ImageOps.exif_transpose(image))
    except FileNotFoundError as error:
        raise BadMedia(f"{path}: no such file.") from error
    except UnidentifiedImageError as error:
        raise BadMedia(f"{path}: not an image.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, ImageCms.PyCMSError, cv2.error) as error:
        raise BadMedia(f"{path}: the image cannot be decoded ({error}).") from error


def flattened(image: Image.Image) -> np.ndarray:
    """Return RGB with transparent parts white, as on a page. Dropping alpha would show what lies under them."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = (
            ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
            or image
        )
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    page = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(page, image.convert("RGBA")).convert("RGB"))


def _opened(path: Path) -> Image.Image:
    """Open a picture with Pillow, or with OpenCV if it is a TIFF of colour floats or of 32-bit integers."""
    with path.open("rb") as file:
        is_tiff = file.read(4) in TiffImagePlugin.PREFIXES
    try:
        image = Image.open(path)
        if not (is_tiff and image.mode == "I"):
            return image
        image.close()
    except UnidentifiedImageError:
        if not is_tiff:
            raise
    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is a damaged TIFF, or one of a rare kind; save it as PNG")
    if values.ndim == 2:
        return Image.fromarray(_eight_bit(values))
    # Alpha has a range of its own.
    return Image.fromarray(np.dstack([_eight_bit(values[..., 2::-1]), _eight_bit(values[..., 3:])]))


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """Scale floats or wide integers to 0-255. Their files do not say what white is, so the usual values are tried."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
        # Renders have highlights over white.
        white = next((white for white in (1, 255) if (values > 4 * white).sum() <= values.size / 100), 65535)
    else:
        widest = int(np.iinfo(values.dtype).max)
        white = next(white for white in (255, 65535, widest) if int(values.max(initial=0)) <= white)
    return np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8)


def fitted(image: np.ndarray, width: int, height: int, pad: bool = False) -> np.ndarray:
    """Return the image scaled to this size, cropped about its centre or padded with black, and never stretched."""
    fit = ImageOps.pad if pad else ImageOps.fit
    return np.array(fit(Image.fromarray(image), (width, height), Image.Resampling.LANCZOS))


def write_png(path: Path, image: np.ndarray) -> None:
    # Stored, not deflated: zlib builds differ in their bytes, and these files are named by content.
    Image.fromarray(image).save(path, "PNG", compress_level=0)


def as_pixels(image: Path | np.ndarray) -> np.ndarray:
    return image if isinstance(image, np.ndarray) else read_image(image)
