"""What Atomic asks of the operating system: processes, the sandbox and git."""
