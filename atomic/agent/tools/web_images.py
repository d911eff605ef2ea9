"""Images from other servers, checked first: one that a provider refuses would spoil every later request."""

import base64
import re

from atomic.values.messages import Image

_LARGEST = 5 * 2**20 * 3 // 4  # Providers take 5 MiB of base64.
_SIGNATURES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF.{4}WEBP"}


def image_of(data: bytes) -> Image | None:
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data)), None)
    return Image(base64.b64encode(data).decode(), f"image/{kind}") if kind and len(data) <= _LARGEST else None
