"""The coding agent: its conversation, turn loop and tools."""
