"""`python -m benchmarks peers | python -m benchmarks.plot > docs/performance.svg` draws the comparison."""

import re
import sys
from html import escape

LINE = re.compile(r"(?P<measure>.+): [\d.]+ ?(?P<unit>\S*); (?P<peer>.+) [\d.]+; ratio (?P<ratio>[\d.]+)")
MORE_IS_BETTER = ("frames/s", "")
NOT_PEERS = ("the CPU's limit", "the short one")
LEFT, SCALE, ROW = 360, 90, 26


def draw(lines: list[str]) -> str:
    rows = [row for row in map(LINE.match, lines) if row and row["peer"] not in NOT_PEERS]
    height = ROW * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT + SCALE}" y="20" text-anchor="middle" fill="#555">level with the peer</text>',
    ]
    for number, row in enumerate(rows, 1):
        ratio = float(row["ratio"])
        gain, y = ratio if row["unit"] in MORE_IS_BETTER else 1 / ratio, ROW * number + 6
        label, colour = escape(f"{row['measure']}: {row['peer']}"), "#0d9488" if gain >= 1 else "#ea580c"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{gain * SCALE:.0f}" height="18" rx="3" fill="{colour}"/>',
            f'<text x="{LEFT + max(gain, 1) * SCALE + 6:.0f}" y="{y + 13}">{gain:.2f}× as good</text>',
        ]
    parts.append(f'<path d="M{LEFT + SCALE} 26V{height - 16}" stroke="#333" stroke-dasharray="3 3"/></svg>')
    return "\n".join(parts)


if __name__ == "__main__":
    print(draw(sys.stdin.readlines()))
