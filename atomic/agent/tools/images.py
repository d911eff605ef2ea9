"""Images, checked first: one that a provider refuses would spoil every later request."""

import base64
import os
import re

from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image

_SIGNATURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF.{4}WEBP"}


def image_type(data: bytes) -> str | None:
    return next((f"image/{kind}" for kind, signature in _SIGNATURES.items() if re.match(signature, data)), None)


def image_of(data: bytes) -> Image | None:
    kind = image_type(data)
    return Image(base64.b64encode(data).decode(), kind) if kind and len(data) <= limits.IMAGE_BYTES else None


def checked_image(given: "Image | str | os.PathLike[str]") -> Image:
    """From a file, or from base64. Its type is taken from its bytes."""
    name = "The image" if isinstance(given, Image) else str(given)
    try:
        if isinstance(given, Image):
            data = base64.b64decode(given.data)
        else:
            with open(os.fspath(given), "rb") as file:
                data = file.read(limits.IMAGE_BYTES + 1)
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput(f"{name[:200]} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if not (image := image_of(data)):
        raise InvalidInput(f"{name} must be a PNG, JPEG, GIF or WebP of at most {limits.IMAGE_BYTES:,} bytes.")
    return image
