"""Atomic for other programs: the websocket endpoint, MCP and RPC."""
