"""A program that joins its standard input and output to a Unix socket. It imports nothing of Atomic, to start fast."""

import os
import socket
import sys
import threading


def main(path: str) -> None:
    """Copy bytes both ways until the server at `path` closes the connection."""
    server = socket.socket(socket.AF_UNIX)
    server.connect(path)

    def forward() -> None:
        while data := os.read(0, 1 << 16):
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)

    threading.Thread(target=forward, daemon=True).start()
    while data := server.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
