"""A private PostgreSQL server on the loopback address, which asks for a password."""

import contextlib
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

PASSWORD = "dummy-s3cret"


class Server:
    def __init__(self, programs, *options):
        self._programs, self._options = Path(programs).resolve(), options
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._as = {"cwd": self._folder, "env": {"LANG": "C.UTF-8"}}
        if os.getuid() == 0:  # It refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._as["user"] = "nobody"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = self.url_at(self.port)

    def url_at(self, port):
        return f"postgresql://atomic:{PASSWORD}@127.0.0.1:{port}/postgres?sslmode=disable"

    def __enter__(self):
        hashed = hashlib.md5(f"{PASSWORD}atomic".encode()).hexdigest()  # Much quicker to check than SCRAM.
        (self._folder / "password").write_text(f"md5{hashed}")
        (self._folder / "password").chmod(0o644)
        command = [
            self._programs / "initdb",
            "--no-sync",
            "-U",
            "atomic",
            "-A",
            "password",
            "--pwfile=password",
            "data",
        ]
        subprocess.run(command, check=True, capture_output=True, **self._as)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen([*command, *self._options], stderr=subprocess.DEVNULL, **self._as)
        while True:
            assert self._process.poll() is None, "PostgreSQL did not start."
            with contextlib.suppress(psycopg.OperationalError):
                return self.sql("select")
            time.sleep(0.02)

    def crash(self):
        """Stops it at once, with no checkpoint, so that it must recover when it starts."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None
