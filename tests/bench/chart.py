"""The chart of `make bench`: a bar for each model and peer, on a logarithmic axis from 1."""

import math
from html import escape

from tests.bench import results as names
from tests.bench.results import Run

WIDTH, LEFT, RIGHT, TOP = 820, 270, 760, 84
BAR, ROW, HEADING = 10, 28, 30
NATIVE_COLOUR, OPENVINO_COLOUR, GREY = "#2b6cb0", "#dd8a2e", "#666"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def svg(run: Run) -> str:
    groups = {
        group: shown
        for group, results in run.groups().items()
        if (shown := [result for result in results if result.is_averaged])
    }
    ratios = [
        ratio
        for results in groups.values()
        for result in results
        for peer in (result.native_peer, names.OPENVINO)
        if (ratio := result.ratio(peer))
    ]
    low, high = math.floor(math.log2(min([0.5, *ratios]))), math.ceil(math.log2(max([2, *ratios])))

    def x_of(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low)

    bottom = TOP + sum(HEADING + ROW * len(results) for results in groups.values()) + 4
    parts = [
        box(0, 0, WIDTH, bottom + 30, "#fff"),
        text(16, 26, "How many times as fast tensord is", 'font-size="16" font-weight="bold"'),
        text(16, 45, f"One thread of {run.cpu}. Left of 1x, the peer is faster.", f'fill="{GREY}"'),
        box(LEFT, 59, BAR, BAR, NATIVE_COLOUR),
        text(LEFT + 16, 68, "against LiteRT with XNNPACK, or ONNX Runtime"),
        box(LEFT + 340, 59, BAR, BAR, OPENVINO_COLOUR),
        text(LEFT + 356, 68, "against OpenVINO"),
    ]
    for power in range(low, high + 1):
        x = x_of(2.0**power)
        parts.append(box(x - 0.5, TOP, 1, bottom - TOP, "#e4e4e4" if power else GREY))
        parts.append(text(x, bottom + 17, f"{2.0**power:g}x", 'text-anchor="middle"'))

    y, even = TOP, x_of(1)
    for group, results in groups.items():
        parts.append(text(16, y + HEADING - 10, group, 'font-weight="bold"'))
        y += HEADING
        for result in results:
            parts.append(text(28, y + BAR + 4, result.name))
            peers = {result.native_peer: NATIVE_COLOUR, names.OPENVINO: OPENVINO_COLOUR}
            for top, (peer, colour) in zip((y, y + BAR + 1), peers.items(), strict=True):
                ratio = result.ratio(peer)
                end = x_of(ratio or 1)
                parts.append(box(min(end, even), top, abs(end - even), BAR, colour))
                absent = peer if peer in result.faults else names.TENSORD
                label = f"{ratio:.2f}x" if ratio else f"{absent}: {result.faults[absent]}"
                style = f'font-size="10" fill="{"#222" if ratio else GREY}"'
                parts.append(text(max(end, even) + 4, top + BAR - 1, label, style))
            y += ROW
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        f'width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#222">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
