"""The folders that runs work in: their checkpoints, the changes between those, and git worktrees."""
