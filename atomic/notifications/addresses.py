"""The address at which people reach the project's pages."""

from urllib.parse import urlsplit

from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings


def public_url(settings: Settings) -> str | None:
    """Return `serve.publicUrl` without a final slash. Raises `InvalidConfig` if it is no address of a site."""
    url: str | None = settings.get("serve.publicUrl", str, None)
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        has_extras = parts.username or parts.query or parts.fragment or any(each.isspace() for each in url)
    except ValueError:
        is_usable = has_extras = False
    if has_extras or not is_usable:
        raise InvalidConfig("serve.publicUrl must be the address of a site, such as https://atomic.example.com.")
    return url.rstrip("/")
