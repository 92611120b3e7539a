"""Checks that includes point one way, and that each folder knows only what it may.

usage: check_layers.py [ROOT]
"""

import graphlib
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# The parts of a folder, each of which may include those before it. In a folder that is not listed,
# subfolders may include each other in any direction that makes no circle.
ORDER = {
    "": ["base", "kernels", "engine", "media", "api", "server"],
    "engine": ["graph", "ops", "builder", "formats", "plan", "passes", "run"],
    "api": [
        "json",
        "http",
        "core",
        "v2",
        "tf_serving",
        "grpc",
        "text",
        "openai",
        "cohere",
        "tei",
        "pages",
    ],
    "server": [
        "demo",
        "hub",
        "observe",
        "schedule",
        "settings",
        "repository",
        "transport",
        "routes",
        "grpc",
        "cli",
    ],
}
LAYERS = ORDER[""]

NETWORK = r"uv\.h|microhttpd\.h|nghttp2/.*|netdb\.h|sys/(socket|epoll|un)\.h|(netinet|arpa)/.*"
THREADS = r"pthread\.h|threads\.h|semaphore\.h"
FILES = r"stdio\.h|fcntl\.h|unistd\.h|base/file\.h"
ENGINE_INSIDES = r"kernels/.*|engine/(ops|builder|plan|passes)/.*"

# Headers that a folder may not reach, even through another header.
UNKNOWN = {
    "base": NETWORK,
    "kernels": f"{NETWORK}|{THREADS}|{FILES}",
    "engine": NETWORK,
    "media": f"{NETWORK}|{THREADS}",
    "api": f"{NETWORK}|{THREADS}|{ENGINE_INSIDES}",
    "server": ENGINE_INSIDES,
    "server/schedule": r"api/.*|microhttpd\.h",
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
ALLOCATION = re.compile(r"\b(malloc|calloc|realloc|aligned_alloc|td_alloc_\w+|td_pool_\w+)\(")

# For each part, the parts beside it that it includes, with one include that shows it.
Dependencies = dict[str, dict[str, str]]


def reached(root: Path, source: Path, seen: set[str]) -> set[str]:
    """Adds every header that `source` includes, directly or not."""
    for _, header in INCLUDE.findall((root / source).read_text()):
        if header not in seen:
            seen.add(header)
            if (root / header).is_file():
                reached(root, Path(header), seen)
    return seen


def knowledge_faults(root: Path, source: Path) -> Iterator[str]:
    headers = sorted(reached(root, source, set()))
    for folder, unknown in UNKNOWN.items():
        if source.is_relative_to(folder):
            yield from (
                f"{folder}/ may not know of {h}" for h in headers if re.fullmatch(unknown, h)
            )
    if source.parts[0] == "kernels" and (call := ALLOCATION.search((root / source).read_text())):
        yield f"kernels allocate nothing, but this calls {call[1]}"


def direction_faults(root: Path, source: Path, dependencies: Dependencies) -> Iterator[str]:
    """An include joins two parts of the deepest folder that holds both of its ends."""
    for quote, header in INCLUDE.findall((root / source).read_text()):
        if quote != '"':
            continue
        if header.split("/")[0] not in LAYERS or ".." in header:
            yield f"{header} is not a path from the root into a layer"
            continue
        ends = source.parts, Path(header).parts
        depth = next((i for i, (a, b) in enumerate(zip(*ends, strict=False)) if a != b), 0)
        order = ORDER.get("/".join(source.parts[:depth]))
        user, used = (end[depth] for end in ends)
        if order and (unlisted := {user, used} - set(order)):
            yield f"{unlisted.pop()} has no place in the ORDER of {Path(__file__).name}"
        elif order and order.index(used) > order.index(user):
            yield f"{user}/ comes before {used}/, so it may not include {header}"
        else:
            user, used = ("/".join(end[: depth + 1]) for end in ends)
            dependencies[user].setdefault(used, f"{source} includes {header}")


def circle(dependencies: Dependencies) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        parts = error.args[1]
        links = (dependencies[user][used] for used, user in itertools.pairwise(parts))
        yield "includes run in a circle: " + "; ".join(links)


def faults(root: Path) -> Iterator[str]:
    dependencies: Dependencies = defaultdict(dict)
    for path in sorted(path for layer in LAYERS for path in (root / layer).rglob("*")):
        if path.suffix in (".c", ".cc", ".h"):
            source = path.relative_to(root)
            for fault in (
                *direction_faults(root, source, dependencies),
                *knowledge_faults(root, source),
            ):
                yield f"{source}: {fault}"
    yield from circle(dependencies)


if __name__ == "__main__":
    top = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    sys.exit("\n".join(faults(top)) or None)
