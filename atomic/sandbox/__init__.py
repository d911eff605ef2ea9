"""What an agent may read, write and know: one policy, and a file for each mechanism that enforces it."""
