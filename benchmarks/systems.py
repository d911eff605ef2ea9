"""The systems, each with its own pinned environment in a cache outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import attrs

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("ATOMIC_BENCHMARKS") or Path.home() / ".cache/atomic/benchmarks")


class Unavailable(Exception):
    """Something that a workload needs is not installed, so it is left out."""


@attrs.frozen
class System:
    name: str
    title: str
    pins: tuple[str, ...] = ()
    counterpart: str | None = None
    """For a system that is no Python package, the name under which `scripts/counterparts` installs it."""

    @property
    def versions(self) -> list[str]:
        """What is measured, each as a name and a version."""
        if self.counterpart:
            installer = (ROOT / f"scripts/install-{self.counterpart}").read_text()
            return [f"{self.title} {installer.rpartition('@')[2].strip()}"]
        return [pin.replace("==", " ") for pin in self.pins]

    @property
    def python(self) -> Path:
        return CACHE / self.name / "bin/python" if self.pins else Path(sys.executable)

    def install(self) -> None:
        """Every system runs on this same interpreter, and from compiled bytecode."""
        if self.counterpart:
            installer = [ROOT / f"scripts/install-{self.counterpart}"]
            if subprocess.run(installer, stdout=subprocess.DEVNULL).returncode:
                raise Unavailable(f"scripts/install-{self.counterpart} failed.")
        folder, wanted = CACHE / self.name, "\n".join([sys.version, *self.pins])
        stamp = folder / "pins.txt"
        if not self.pins or (stamp.exists() and stamp.read_text() == wanted):
            return
        if not shutil.which("uv"):
            raise Unavailable("uv is not on PATH. `make bench` brings it.")
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", str(self.python), *self.pins]
        subprocess.run(install, check=True, cwd=folder)
        stamp.write_text(wanted)
        os.sync()  # Or the first trial's syncs would wait behind these files.


ATOMIC = System("atomic", "Atomic")
PEERS = {
    peer.name: peer
    for peer in (
        System("absurd", "Absurd", ("absurd-sdk==0.5.1", "absurdctl==0.5.1")),
        System("dbos", "DBOS", ("dbos==3.9.0", "pydantic-ai-slim==2.85.0", "sqlalchemy==2.1.10")),
        System(
            "langgraph",
            "LangGraph",
            ("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0", "langchain-core==1.9.8"),
        ),
        System("pi", "pi", counterpart="pi"),
        System("temporal", "Temporal", ("temporalio==1.38.0",)),
        System("unhinged", "Unhinged", ("unhinged==0.2.0",)),
    )
}
SYSTEMS = {"atomic": ATOMIC} | PEERS
