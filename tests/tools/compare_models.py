"""Says whether tensord agrees with LiteRT on TFLite files, by default and with --exact.

usage: python -m tests.tools.compare_models FILE...
"""

import sys
from pathlib import Path

import numpy as np

from tests.support import RequestError, serve
from tests.support.server import StartError
from tests.support.whole_models import Reference


def verdict(path: Path) -> str | None:
    reference = Reference.of(path, 4, np.random.default_rng(0))
    shuffled = [np.roll(output, 1, axis=0) for output in next(iter(reference.answers.values()))]
    if not reference.fault(shuffled, exact=True):
        return "the answer to another input would pass, so agreeing would prove nothing"
    for flags in [], ["--exact"]:
        try:
            with serve(path, *flags) as server:
                fault = reference.fault(reference.ask(server), exact=bool(flags))
        except (StartError, RequestError) as error:
            fault = str(error)
        if fault:
            return " ".join([*flags, fault])
    return None


def main() -> None:
    failures = 0
    for path in map(Path, sys.argv[1:]):
        fault = verdict(path)
        print(f"{path.stem:28} {fault or 'agrees'}", flush=True)
        failures += fault is not None
    sys.exit(f"{failures} of {len(sys.argv) - 1} disagree" if failures else None)


if __name__ == "__main__":
    main()
