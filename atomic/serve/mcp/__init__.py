"""Atomic as an MCP server: the `workflow` tool, for another agent."""
