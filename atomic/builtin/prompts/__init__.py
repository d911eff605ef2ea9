"""What the built-in workflows tell their agents. Each module belongs to the workflow of the same name."""
