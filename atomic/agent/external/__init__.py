"""Runs a stage in another coding agent, over the Agent Client Protocol."""
