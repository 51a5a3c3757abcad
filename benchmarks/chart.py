"""Draws docs/speed.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = re.compile(r"^\| ([^|]*)\| (script|ckpt-convert) \| ([0-9.]+) s \| ([0-9,]+) MB \|$", re.M)
COLOURS = {"script": "#9aa4b2", "ckpt-convert": "#1f6feb"}
BAR = 190


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text(encoding="utf-8"))
    shapes = []
    for title, left, column, unit in (("Time", 270, 2, "s"), ("Peak memory", 530, 3, "MB")):
        values = [float(row[column].replace(",", "")) for row in rows]
        shapes.append(f'<text x="{left}" y="22" font-weight="bold">{title}</text>')
        for index, (row, value) in enumerate(zip(rows, values, strict=True)):
            top, width = 34 + index * 22 + index // 2 * 12, round(BAR * value / max(values))
            shapes.append(f'<rect x="{left}" y="{top}" width="{width}" height="17" fill="{COLOURS[row[1]]}"/>')
            shapes.append(f'<text x="{left + width + 5}" y="{top + 13}">{row[column]} {unit}</text>')
            if column == 2:
                shapes.append(f'<text x="12" y="{top + 13}" font-weight="bold">{row[0].strip()}</text>')
                shapes.append(f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{row[1]}</text>')
    size = f'width="800" height="{34 + len(rows) * 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    (DOCS / "speed.svg").write_text("\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
