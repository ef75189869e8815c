"""Draws a panel of bars for each figure. The first bar of each is hames's."""

from html import escape

COLUMNS, WIDTH, ROW, LABEL, LONGEST = 2, 400, 22, 84, 240
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f } .title { font-weight: 600 }
rect { fill: #b6bec6 } .own { fill: #0b7285 } .paper { fill: #fff }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } rect { fill: #565f69 } .own { fill: #3bc9db } .paper { fill: #0d1117 }
}"""


def shown(value: float) -> str:
    return (
        f"{value:,.0f}"
        if value >= 20
        else f"{value:.1f}"
        if value >= 1
        else f"{value:.2f}"
    )


def draw(table: dict[str, dict[str, float]]) -> str:
    height, shapes = ROW * (2 + max(map(len, table.values()))), []
    for at, (title, cells) in enumerate(table.items()):
        left, top = 12 + at % COLUMNS * WIDTH, 22 + at // COLUMNS * height
        shapes.append(
            f'<text class="title" x="{left}" y="{top}">{escape(title)}</text>'
        )
        for row, (name, value) in enumerate(cells.items(), 1):
            y, length = top + row * ROW, max(1.5, LONGEST * value / max(cells.values()))
            kind = "own" if row == 1 else "peer"
            shapes += [
                f'<text x="{left}" y="{y}">{escape(name)}</text>',
                f'<rect class="{kind}" x="{left + LABEL}" y="{y - 12}" width="{length:.1f}" height="15"/>',
                f'<text x="{left + LABEL + length + 6:.0f}" y="{y}">{shown(value)}</text>',
            ]
    size = f'width="{COLUMNS * WIDTH}" height="{-(-len(table) // COLUMNS) * height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n<style>{STYLE}</style>\n<rect class="paper" {size}/>'
    return "\n".join([head, *shapes, "</svg>\n"])
