"""Checks an image before it enters a conversation, where one that a provider refuses would fail every later request."""

import base64
import os
import re

from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image

_SIGNATURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF.{4}WEBP"}


def image_type(data: bytes) -> str | None:
    """Return the media type of the image that starts with these bytes, or `None` if it is no kind that models take."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data):
            return f"image/{kind}"
    return None


def image_of(data: bytes) -> Image | None:
    """Return these bytes as an image, or `None` if they are too many or are no kind that models take."""
    media_type = image_type(data)
    if media_type is None or len(data) > limits.IMAGE_BYTES:
        return None
    return Image(base64.b64encode(data).decode(), media_type)


def checked_image(given: "Image | str | os.PathLike[str]") -> Image:
    """Return a user's image, or the one in a file, with the media type that its bytes show.

    Raises `InvalidInput` if it cannot be read, is too large, or is no kind that models take.
    """
    name = "The image" if isinstance(given, Image) else str(given)
    try:
        if isinstance(given, Image):
            data = base64.b64decode(given.data)
        else:
            with open(os.fspath(given), "rb") as file:
                data = file.read(limits.IMAGE_BYTES + 1)
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput(f"{name[:200]} cannot be read: {getattr(error, 'strerror', error)}.") from None
    image = image_of(data)
    if image is None:
        raise InvalidInput(f"{name} must be a PNG, JPEG, GIF or WebP of at most {limits.IMAGE_BYTES:,} bytes.")
    return image
