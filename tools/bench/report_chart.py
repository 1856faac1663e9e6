"""The speed-ups of tools/compare as an SVG chart: bars that start at 1×, on a log scale."""

import math
from html import escape

from report_tables import Json, ratio_text, speed_up

WIDTH, LEFT, RIGHT, BAR, GAP = 760, 100, 700, 14, 12
# Mid tones, which stand out from both a white page and a dark one.
INK, LOSS, COLOURS = "#7d8590", "#e5484d", ("#2f81f7", "#d4870a", "#1aa085", "#a371f7")


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = INK) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}" fill-opacity="{opacity}"/>'


def chart(runs: list[Json]) -> str:
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(runs))]
    groups: dict[str, list[tuple[str, float]]] = {}
    for run, colour in zip(runs, colours, strict=True):
        for name, results in run["workloads"].items():
            if ratio := speed_up(results):
                groups.setdefault(name, []).append((colour, ratio))
    ratios = [1.0, *(ratio for bars in groups.values() for _, ratio in bars)]
    low, high = min(ratios) / 2, max(2, *ratios)

    def x_of(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / low) / math.log(high / low)

    title = "Speed-up of a training step over PyTorch's fastest mode"
    marks, x, top = [text(LEFT, 16, title)], LEFT, 52
    for run, colour in zip(runs, colours, strict=True):
        marks += [box(x, 28, 11, 11, colour), text(x + 16, 38, run["label"])]
        x += 40 + 7 * len(run["label"])
    y, one = top + GAP // 2, x_of(1)
    for name, bars in groups.items():
        marks.append(text(LEFT - 10, y + len(bars) * BAR / 2 + 4, name, "end"))
        for colour, ratio in bars:
            end = x_of(ratio)
            marks.append(box(min(one, end), y + 1, abs(end - one), BAR - 2, colour))
            if ratio < 1:
                marks.append(text(end - 4, y + 11, f"▼ {ratio_text(ratio)}", "end", LOSS))
            else:
                marks.append(text(end + 4, y + 11, ratio_text(ratio)))
            y += BAR
        y += GAP

    grid = [box(LEFT, top, one - LEFT, y - top, LOSS, 0.08)]
    for tick in (step * 10.0**power for power in range(-3, 5) for step in (1, 2, 5)):
        if low <= tick <= high:
            grid.append(box(x_of(tick) - 0.5, top, 1, y - top, INK, 0.2))
            grid.append(text(x_of(tick), y + 15, f"{tick:g}×", "middle"))
    marks.append(box(one - 1, top, 2, y - top, INK))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 24}"'
        f' viewBox="0 0 {WIDTH} {y + 24}" font-family="sans-serif" font-size="12" role="img">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *grid, *marks, "</svg>\n"])
