"""An MCP server written with the official package. As a script it speaks over stdio."""

import os
import secrets
import time

import anyio
from mcp.server.auth import provider
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken
from mcp.types import ToolAnnotations


def build(**options):
    server = MCPServer("lab", log_level="CRITICAL", **options)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    @server.tool()
    def about() -> dict:
        return {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}

    @server.tool()
    def repeat(count: int) -> str:
        return "a" * count

    @server.tool()
    def picture() -> Image:
        return Image(data=b"\x89PNG\r\n\x1a\n" + bytes(20), format="png")

    @server.tool()
    def refuse() -> str:
        raise ToolError("no such ticket")

    @server.tool()
    def crash() -> str:
        os.write(2, b"out of luck\n")
        os._exit(7)

    @server.tool()
    async def hang(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "halfway")
        await anyio.sleep_forever()

    return server


class Authority:
    """An authorization server that approves everyone."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **given
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.access[access] = provider.AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = provider.RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


if __name__ == "__main__":
    print("Starting up...", flush=True)
    build().run()
