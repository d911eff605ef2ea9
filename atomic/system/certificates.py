"""The certificates that HTTP clients trust."""

import os
from typing import TYPE_CHECKING

from atomic.values.errors import InvalidConfig

if TYPE_CHECKING:
    import ssl


def trusted_certificates() -> "ssl.SSLContext":
    """Return a TLS context with the certificates to trust. Raises `InvalidConfig` if SSL_CERT_FILE is unusable."""
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        path = os.environ.get("SSL_CERT_FILE")
        raise InvalidConfig(f"SSL_CERT_FILE must name a file of PEM certificates, and is {path!r}: {error}") from None
