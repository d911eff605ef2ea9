"""The operations: what a person or a program can ask of a runtime.

Each is a function of the host and the caller. `Runtime` has them as methods, and the command line, the app, the
`workflow` tool, MCP and JSON-RPC are derived from their declarations.
"""
