"""What Atomic asks of the operating system: processes, sockets and folders."""
