"""Pages of large runs in Chromium, and their reports: python -m benchmarks.pages

It starts its own `atomic serve` on loopback, in a scratch home, and prints one JSON object. A page has appeared when it
has loaded and the browser has drawn the next frame. Each figure is the median of five visits, after one that is counted
apart. CPU times hold on a machine that is busy with other work.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.webhooks import cpu_seconds

FLOWS = """
from pathlib import Path
from atomic import workflow

@workflow
async def chain(ctx, size: int):
    for number in range(size):
        await ctx.tool(f"step number {number}", abs, number)

@workflow
async def fan(ctx, size: int):
    await ctx.map(lambda number: ctx.tool(f"step number {number}", abs, number), range(size))

def write(size):
    for file in range(20):
        lines = (f"value_{line} = compute(first_argument, {line}, '<{file}>')\\n" for line in range(size // 20))
        Path(f"module_{file}.py").write_text("".join(lines))

@workflow
async def diff(ctx, size: int):
    await ctx.tool("write", write, size)
"""
VISITS = 6
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
LONGEST_FRAME_WHILE_SCROLLING = f"""async () => {{
    let longest = 0;
    for (let share = 0; share <= 1; share += 0.05) {{
        const began = performance.now();
        scrollTo(0, share * document.body.scrollHeight);
        longest = Math.max(longest, await {NEXT_FRAME} - began);
    }}
    return longest;
}}"""


def visit(page, server, address, selector, count):
    """Return the figures of one page, which must have at least `count` of the elements that `selector` finds."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    times, server_cpu, browser_cpu = [], [], []
    for _ in range(VISITS):
        page.goto("about:blank")
        cpu_before = cpu_seconds(server.pid)
        page.goto(address)
        times.append(page.evaluate(NEXT_FRAME))
        server_cpu.append(cpu_seconds(server.pid) - cpu_before)
        metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
        browser_cpu.append(metrics["TaskDuration"])
    assert page.locator(selector).count() >= count, "The page lacks some of its content."
    return {
        "ms": round(statistics.median(times[1:])),
        "firstMs": round(times[0]),
        "serverCpuMs": round(1000 * statistics.median(server_cpu[1:])),
        "browserCpuMs": round(1000 * statistics.median(browser_cpu[1:])),
        "longestFrameMs": round(page.evaluate(LONGEST_FRAME_WHILE_SCROLLING)),
    }


def measure(folder, steps, lines):
    project = folder / "project"
    subprocess.run(["git", "init", "--quiet", project], check=True)
    (project / "flows.py").write_text(FLOWS)
    env = {"HOME": str(folder), "PATH": os.environ["PATH"]}

    def start(*words):
        command = [sys.executable, "-m", "atomic", *words, "--json"]
        return subprocess.Popen(command, cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def finish(*words):
        return json.loads(start(*words).communicate()[0])

    sizes = {"chain": steps, "fan": steps, "diff": lines}
    runs = {name: finish("run", f"flows.py:{name}", f"size={size}")["runId"] for name, size in sizes.items()}
    figures = {}
    with start("serve", "--port", "0") as server, sync_playwright() as playwright:
        try:
            served = json.loads(server.stdout.readline())
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", env=env)
            page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {served['token']}"})
            pages = {name: f"{served['web']}/runs/{run_id}" for name, run_id in runs.items()}
            figures["small"] = visit(page, server, pages["diff"], "svg a", 1)
            figures["chain"] = visit(page, server, pages["chain"], "svg a", min(steps, 2000))
            figures["fan"] = visit(page, server, pages["fan"], "svg a", min(steps, 2000))
            figures["timeline"] = visit(page, server, f"{pages['chain']}/timeline", "li", min(steps, 2000))
            figures["diff"] = visit(page, server, f"{pages['diff']}/changes", "ins", lines // 20 * 20)
        finally:
            server.terminate()
    for name in ("chain", "diff"):
        began = time.perf_counter()
        assert "</html>" in finish("report", runs[name])
        figures[name]["reportMs"] = round(1000 * (time.perf_counter() - began))
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--lines", type=int, default=20_000, help="Of the diff.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch).resolve(), arguments.steps, arguments.lines)))
