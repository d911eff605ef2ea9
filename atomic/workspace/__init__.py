"""The folders that runs work in: git repositories, worktrees, snapshots and packed changes."""
