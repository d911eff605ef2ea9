"""What every route of the web server may use."""

import attrs

from atomic.control.runtime import Runtime


@attrs.frozen
class Site:
    """A runtime whose pages and webhooks are being served."""

    runtime: Runtime
    url: str
    """Where the server listens, without a final slash."""
    public_url: str | None
    """Where people reach it, if the settings say so."""
    token: str = attrs.field(repr=False)
    """The server's full token, which is the websocket's too."""
