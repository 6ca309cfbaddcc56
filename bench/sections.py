"""Puts tables and charts into the docs."""

import math
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def chart(ratios: dict[str, float]) -> str:
    """Bars on a logarithmic scale, from the line of equal speed."""
    step, height = 18, 18 * len(ratios) + 50

    def x(ratio: float) -> int:
        return round(330 + 90 * math.log2(min(max(ratio, 0.25), 10)))

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for ratio in (0.25, 0.5, 1, 2, 4, 8):
        parts.append(f'<path d="M{x(ratio)} 24V{height - 22}" stroke="{"#333" if ratio == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(ratio)}" y="{height - 8}" text-anchor="middle">{ratio}x</text>')
    parts.append('<text x="330" y="15" text-anchor="middle">Speed relative to the fastest peer</text>')
    for index, (name, ratio) in enumerate(ratios.items()):
        y, (left, right) = 28 + step * index, sorted((x(1), x(ratio)))
        colour = "#2a6fb0" if ratio >= 1 else "#c4552d"
        parts.append(f'<text x="145" y="{y + 11}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left}" height="{step - 4}" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 11}">{ratio:.2f}</text>')
    size = f'width="680" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def write_section(page: Path, name: str, text: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}")
