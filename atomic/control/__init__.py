"""The table of operations, and the runtime that serves it."""
