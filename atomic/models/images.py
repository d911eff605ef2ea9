"""Brings an image within what every provider takes. One that is refused would fail each later request too."""

import base64
import io
import re
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from atomic.values import limits
from atomic.values.messages import AssistantMessage, Image, Message, Text

if TYPE_CHECKING:
    import PIL.Image

LONGEST_SIDE = 2000
"""In pixels. Anthropic takes 8,000 at first, but only this many once a conversation has over 20 images."""

_MOST_PIXELS = 80_000_000
"""Scaling a larger image would take gigabytes of memory."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_JPEG_QUALITIES = (85, 60, 30)
_SIGNS_OF_DAMAGE = (OSError, ValueError, SyntaxError, IndexError, struct.error)
"""What Pillow raises when it reads past the header of a damaged file."""
_ABOUT_IMAGES = r"(?i)(?<![a-z])(images?|vision|multi-?modal)(?![a-z])"
_TOO_MANY = r"(?i)too many|too much media|(at most|maximum of|up to) \d+ (allowed|images?)"


def has_image(message: Message) -> bool:
    """Return whether a message holds an image."""
    return any(isinstance(part, Image) for part in message.content)


def with_refused_images(messages: Sequence[Message], refusal: str, times_before: int) -> list[Message]:
    """Return the messages whose images are to be left out after a server's refusal, if that is about images.

    Those are the ones since the last answer, or the older ones if there are too many. If that has not helped, all.
    """
    if not re.search(_ABOUT_IMAGES, refusal):
        return []
    answers = [place for place, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    last_answer = max(answers, default=0)
    suspects = messages[:last_answer] if re.search(_TOO_MANY, refusal) else messages[last_answer:]
    if times_before or not any(map(has_image, suspects)):
        suspects = messages
    return list(filter(has_image, suspects))


def fitted(image: Image) -> tuple[Text | Image, ...]:
    """Return what to send for an image: itself, a smaller copy with a note that says so, or only a note.

    The result is the same each time, so a resumed conversation still finds its prompt cache.
    """
    import PIL.Image  # It loads slowly, and most conversations have no image.

    try:
        data = base64.b64decode(image.data)
        picture = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        return (Text("[An image is left out: it has too many pixels. Crop a copy.]"),)
    except (OSError, ValueError):  # The provider may know this kind. If it does not, its refusal says so.
        return (image,)
    try:
        return _within_limits(image, picture, len(data))
    except _SIGNS_OF_DAMAGE:
        return (Text("[An image is left out: its file is damaged.]"),)


def _within_limits(image: Image, picture: "PIL.Image.Image", size_in_bytes: int) -> tuple[Text | Image, ...]:
    width, height = picture.size
    is_animated_gif = picture.format == "GIF" and getattr(picture, "is_animated", False)  # OpenAI refuses those.
    if max(width, height) <= LONGEST_SIDE and size_in_bytes <= limits.IMAGE_BYTES and not is_animated_gif:
        # A camera's JPEG with a preview inside counts as MPO. Anthropic refuses a type that the bytes belie.
        kind = "jpeg" if picture.format == "MPO" else str(picture.format).lower()
        return (Image(image.data, f"image/{kind}"),)
    if width * height > _MOST_PIXELS:
        return (Text(f"[An image is left out: {width}x{height} pixels are too many. Crop a copy.]"),)

    smaller = _scaled(picture)
    if max(width, height) <= LONGEST_SIDE:
        return (_encoded(smaller),)
    note = f"[This image has {width}x{height} pixels, shown at {smaller.width}x{smaller.height}. Crop it for detail.]"
    return Text(note), _encoded(smaller)


def _scaled(picture: "PIL.Image.Image") -> "PIL.Image.Image":
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(picture)  # The copy has no EXIF data to say which way is up.
    smaller = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    smaller.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return smaller


def _encoded(picture: "PIL.Image.Image") -> Image:
    """Return a picture as a PNG, which keeps text sharp, or as a JPEG if that would be too large."""
    file = io.BytesIO()
    picture.save(file, "PNG")
    media_type = "image/png"
    for quality in _JPEG_QUALITIES:
        if file.tell() <= limits.IMAGE_BYTES:
            break
        file = io.BytesIO()
        picture.convert("RGB").save(file, "JPEG", quality=quality)
        media_type = "image/jpeg"
    return Image(base64.b64encode(file.getvalue()).decode(), media_type)
