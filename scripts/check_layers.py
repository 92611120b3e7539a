"""Checks that each folder knows only what the architecture lets it know.

usage: check_layers.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A layer may include those before it.
LAYERS = ["base", "kernels", "engine", "media", "api", "server"]

NETWORK = r"uv\.h|microhttpd\.h|netdb\.h|sys/(socket|epoll|un)\.h|(netinet|arpa)/.*"
THREADS = r"pthread\.h|threads\.h|semaphore\.h"
FILES = r"stdio\.h|fcntl\.h|unistd\.h|base/file\.h"
ENGINE_INSIDES = r"kernels/.*|engine/(ops|passes)/.*"

# Headers that a layer may not reach, even through another header.
UNKNOWN = {
    "base": NETWORK,
    "kernels": f"{NETWORK}|{THREADS}|{FILES}",
    "engine": NETWORK,
    "media": f"{NETWORK}|{THREADS}",
    "api": f"{NETWORK}|{THREADS}|{ENGINE_INSIDES}",
    "server": ENGINE_INSIDES,
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
ALLOCATION = re.compile(r"\b(malloc|calloc|realloc|aligned_alloc|td_alloc_\w+|td_pool_\w+)\(")


def reached(root: Path, source: Path, seen: set[str]) -> set[str]:
    """Adds every header that `source` includes, directly or not."""
    for _, header in INCLUDE.findall(source.read_text()):
        if header not in seen:
            seen.add(header)
            if (root / header).is_file():
                reached(root, root / header, seen)
    return seen


def faults(root: Path, layer: str, source: Path) -> Iterator[str]:
    text = source.read_text()
    for quote, header in INCLUDE.findall(text):
        if quote == '"' and (header.split("/")[0] not in LAYERS or ".." in header):
            yield f"{header} is not a path from the root into a layer"
    above = LAYERS[LAYERS.index(layer) + 1 :]
    for header in sorted(reached(root, source, set())):
        if header.split("/")[0] in above or re.fullmatch(UNKNOWN[layer], header):
            yield f"{layer}/ may not know of {header}"
    if layer == "kernels" and (call := ALLOCATION.search(text)):
        yield f"kernels allocate nothing, but this calls {call[1]}"


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    found = [
        f"{source.relative_to(root)}: {fault}"
        for layer in LAYERS
        for source in sorted((root / layer).rglob("*"))
        if source.suffix in (".c", ".cpp", ".h")
        for fault in faults(root, layer, source)
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
