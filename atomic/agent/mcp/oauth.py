"""Logging in to an MCP server. Only `log_in` opens a browser: a run uses and refreshes the tokens that it left."""

import hashlib
from pathlib import Path

from mcp.client import oauth

from atomic.agent.mcp.config import Server
from atomic.values.errors import AtomicError, InvalidConfig, InvalidInput
from atomic.values.secrets import error_text
from atomic.values.settings import agent_dir, read_config, write_config


def user_auth(server: Server, handler: oauth.AuthorizationHandler | None = None) -> oauth.UserAuth:
    """Return the user's stored login for a server. Without a `handler` it can be refreshed, but not begun."""
    if not server.url:
        raise InvalidInput(f"MCP server {server.name!r} is a command, and has no login. Give it a token in its env.")
    given = server.oauth
    try:
        client = None
        if given.client_id and given.issuer:
            client = oauth.RegisteredClient(
                issuer=given.issuer, client_id=given.client_id, client_secret=given.client_secret
            )
        settings = oauth.ServerSettings(
            client=client,
            issuer=given.issuer,
            scopes=given.scopes,
            redirect_uri=given.redirect_uri,
            allow_fixed_redirect_uri=bool(client),
            skip_issuer_metadata_validation=given.accept_other_issuer,
        )
        store = oauth.FileOAuthStore(agent_dir() / "mcp-auth", encryption_key=None)
        app = oauth.OAuthApp(
            "Atomic", store=store, server_settings={server.url: settings}, authorization_handler=handler
        )
        return app.auth(server.url, user_id="local")
    except ValueError as error:
        raise InvalidConfig(error_text(f"MCP server {server.name!r} cannot use OAuth: {error}")) from None


def _missing_scopes_file(server: Server) -> Path:
    url_hash = hashlib.sha256((server.url or "").encode()).hexdigest()[:32]  # A URL may hold a key.
    return agent_dir() / "mcp-scopes" / f"{url_hash}.json"


def _missing_scopes(server: Server) -> list[str]:
    return list(read_config(_missing_scopes_file(server)).get("scopes", ()))


def remember_missing_scopes(server: Server, refusal: oauth.AuthorizationRequiredError) -> tuple[str, ...]:
    """Return the scopes for which a server refused a request, and keep them for the next login to ask for."""
    challenge = refusal.challenge
    if challenge is None or not challenge.insufficient_scope:
        return ()
    write_config(_missing_scopes_file(server), {"scopes": sorted({*_missing_scopes(server), *challenge.scopes})})
    return challenge.scopes


async def log_in(server: Server) -> None:
    """Log in and store the tokens. The address to visit is printed, and opened in the system's browser."""
    server = server.expanded(Path.cwd())
    auth = user_auth(server, oauth.authorize_in_browser)
    challenge = None
    if scopes := _missing_scopes(server):
        params = {"error": "insufficient_scope", "scope": " ".join(scopes)}
        challenge = oauth.Challenge(server_url=auth.server_url, params=params)
    # If the user is not granted those scopes, a login without them must still be possible.
    _missing_scopes_file(server).unlink(missing_ok=True)
    try:
        await oauth.authorize_in_browser(auth, challenge)
    except oauth.PreRegistrationRequiredError:
        fix = "Register a client with its owner, and put oauth.issuer and oauth.clientId in mcp.json."
        raise AtomicError(f"MCP server {server.name!r} lets no client register itself. {fix}") from None
    except oauth.OAuthError as error:
        message = f"Cannot log in to MCP server {server.name!r}: {error}"
        if error.reason == "issuer_mismatch":
            message += ". If both addresses are that server's, set oauth.acceptOtherIssuer in mcp.json."
        raise AtomicError(error_text(message)) from None


async def log_out(server: Server) -> None:
    """Delete the stored tokens for a server."""
    try:
        await user_auth(server.expanded(Path.cwd())).delete_tokens()
    except oauth.OAuthError as error:
        raise AtomicError(error_text(f"Cannot log out of MCP server {server.name!r}: {error}")) from None
