"""Messages, usage, errors, settings, and their JSON encoding."""
