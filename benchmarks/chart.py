"""The README's chart: for each workload, Atomic's bar and the best peer's, on one scale."""

import math
from xml.sax.saxutils import escape

from benchmarks.catalog import WORKLOADS
from benchmarks.results import Samples, lead, median
from benchmarks.systems import SYSTEMS
from benchmarks.tables import number

WIDTH, LEFT, BARS, TOP, PITCH = 800, 240, 340, 56, 42
STYLE = """
text { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.paper { fill: #fff } .faint { fill: #59636e; font-size: 12px } .bold { font-weight: 600; font-size: 15px }
.atomic { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .paper { fill: #0d1117 } .faint { fill: #9198a1 } .atomic { fill: #4493f8 }
  .peer { fill: #59636e }
}
"""


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(results: dict[str, Samples]) -> str:
    title, y = "Atomic beside the best peer on each workload", TOP
    parts = [_text(16, 26, title, "bold"), _text(WIDTH - 16, 26, "Times better", "faint", "end")]
    for name, workload in WORKLOADS.items():
        row = workload.rows[0] if workload.charted else None
        if not row or not (ahead := lead(results.get(name, {}), row)):
            continue
        values = {system: median(results[name], system, row.key) or 0 for system in ("atomic", ahead.peer)}
        direction = "more is better" if row.more_is_better else "less is better"
        parts += [_text(16, y + 11, row.text), _text(16, y + 27, f"{row.unit}, {direction}", "faint")]
        for offset, style, (system, value) in zip((0, 16), ("atomic", "peer"), values.items(), strict=True):
            length = max(1, BARS * value / max(values.values()))
            parts.append(f'<rect x="{LEFT}" y="{y + offset}" width="{length:.0f}" height="13" class="{style}"/>')
            parts.append(_text(LEFT + length + 6, y + offset + 11, f"{SYSTEMS[system].title} {number(value)}", "faint"))
        ratio = f"{ahead.ratio:.1f}×" if math.isfinite(ahead.ratio) else "∞"
        parts.append(_text(WIDTH - 16, y + 20, ratio, "bold", "end"))
        y += PITCH
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" role="img">'
    paper = f'<rect width="{WIDTH}" height="{y}" class="paper"/>'
    return "\n".join([frame, f"<title>{title}</title>", f"<style>{STYLE}</style>", paper, *parts, "</svg>\n"])
