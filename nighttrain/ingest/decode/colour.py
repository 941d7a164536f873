"""Any of Pillow's 8-bit modes to the sRGB that a viewer shows."""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

VISIBLE_SHIFT = 20
"""Mean change in 8-bit levels past which an RGB or grey profile is applied.

Profiles nearer to sRGB, such as Display P3 and Adobe RGB, are ignored, as torchvision and DALI ignore all of them.
"""
_OPAQUE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK", "LAB": "LAB"}
_PROBE_LEVELS = np.array([64, 96, 128, 160, 192], np.uint8)
_PROBE = np.stack(np.meshgrid(*[_PROBE_LEVELS] * 3), axis=-1).reshape(1, -1, 3)


def to_rgb(image: Image.Image) -> Image.Image:
    """Transparency is shown over white. Returns `image` itself if it needs nothing."""
    profile = image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        alpha = image.convert("RGBA").getchannel("A")
    mode = _OPAQUE_MODES.get(image.mode, "RGB")
    if image.mode != mode:
        image = image.convert(mode if alpha is None else "RGBA").convert(mode)
    if isinstance(profile, bytes) and (to_srgb := conversion(profile, mode)):
        image = to_srgb.apply(image)
    elif mode != "RGB":
        image = image.convert("RGB")
    return image if alpha is None else Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


@lru_cache(maxsize=128)
def conversion(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """From `mode` under an ICC profile to sRGB. None if it hardly matters, or if the profile is absent or damaged."""
    if not profile:
        return None
    try:
        to_srgb = ImageCms.ImageCmsTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # threads share it
        )
    except (OSError, ValueError):
        return None
    if mode not in ("RGB", "L"):
        return to_srgb
    probe = _PROBE if mode == "RGB" else _PROBE[..., :1].repeat(3, axis=-1)
    shift = np.abs(convert_pixels(probe, to_srgb).astype(int) - probe).mean()
    return to_srgb if shift > VISIBLE_SHIFT else None


def convert_pixels(pixels: NDArray[np.uint8], to_srgb: ImageCms.ImageCmsTransform) -> NDArray[np.uint8]:
    return np.asarray(to_srgb.apply(Image.fromarray(pixels).convert(to_srgb.input_mode)))
