"""Saves the samples, and from them rewrites the chart and the tables of the two pages that show them."""

import datetime
import json
import os
import platform
import re
import sqlite3
import statistics
import tempfile
import time

from benchmarks.catalog import WORKLOADS
from benchmarks.chart import chart
from benchmarks.results import Samples
from benchmarks.systems import CACHE, PEERS, ROOT
from benchmarks.tables import LAYOUTS, table

SAVED = ROOT / "benchmarks/results.json"
PAGES = (ROOT / "docs/speed.md", ROOT / "benchmarks/README.md")
CHART = ROOT / "docs/speed.svg"


def _sync_ms() -> float:
    times = []
    with tempfile.TemporaryFile(dir=CACHE) as file:
        for _ in range(200):
            began = time.monotonic()
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fsync(file.fileno())
            times.append(time.monotonic() - began)
    return 1000 * statistics.median(times)


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    pins = ", ".join(version for peer in PEERS.values() for version in peer.versions)
    return (
        f"Measured on {datetime.date.today()}: {platform.system()} on {platform.machine()}, {os.cpu_count()} cores, "
        f"{memory:.0f} GB, a sync of {_sync_ms():.2f} ms, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}.\nPeers: {pins}."
    )


def rewritten(page: str, sections: dict[str, str]) -> str:
    """Replaces what is between each `<!-- name -->` and `<!-- /name -->`."""
    return re.sub(
        r"<!-- (\w+) -->.*?<!-- /\1 -->",
        lambda found: f"<!-- {found[1]} -->\n{sections[found[1]] or 'Not measured.'}\n<!-- /{found[1]} -->",
        page,
        flags=re.DOTALL,
    )


def publish(fresh: dict[str, Samples]) -> None:
    """Workloads that were not run keep their saved samples."""
    saved = json.loads(SAVED.read_text()) if SAVED.exists() else {"machine": "", "results": {}}
    results = {name: samples for name, samples in (saved["results"] | fresh).items() if name in WORKLOADS}
    described = machine() if fresh else saved["machine"]
    SAVED.write_text(json.dumps({"machine": described, "results": results}, indent=1) + "\n")
    sections = {group: table(results, group) for group in LAYOUTS} | {"machine": described}
    for page in PAGES:
        page.write_text(rewritten(page.read_text(), sections))
    CHART.write_text(chart(results))
