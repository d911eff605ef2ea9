"""Takes a run's work from an agent's answer to a reviewed commit: checks, commits, merges and reviews."""
