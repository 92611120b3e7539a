"""A graph's file and requests, with the oracle's word on each. Nothing here has seen tensord."""

import faulthandler
import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import numpy as np

from tests.generated import onnx_oracle, recipes, tflite_oracle
from tests.generated.draft import F32, Draft, size_in
from tests.generated.verdict import Feed, Oracle, Unfit, Verdict


@dataclass
class Case:
    format: str
    index: int
    text: str = ""
    content: bytes = b""
    is_quantised: bool = False  # In TFLite, so that only --exact gives the oracle's bits.
    is_half: bool = False
    requests: list[tuple[Feed, Verdict]] = field(default_factory=list)
    skipped: str = ""  # Why there are no requests.

    @property
    def name(self) -> str:
        return f"{self.format}-{self.index}"

    @property
    def pattern(self) -> str:
        return f"{self.format} {recipes.recipe_of(self.format, self.index).name}"


def feed_for(g: Draft, request: int) -> Feed:
    feed: Feed = {}
    for x, draw in g.inputs.items():
        shape = [size_in(dim, request) for dim in x.shape]
        free = [axis for axis, dim in enumerate(x.shape) if not isinstance(dim, int)]
        # In the last request, inputs may disagree on an axis. LiteRT checks too little for that.
        if feed and free and request == g.requests - 1 and not g.is_tflite and g.chance(0.4):
            shape[g.pick(*free)] = g.pick(1, 1, 2, 3)
        feed[x.name] = draw(tuple(shape)).astype("f2" if g.is_half and x.dtype == F32 else x.dtype)
    return feed


def consult(g: Draft, oracle: Oracle, feed: Feed, request: int) -> Verdict:
    reason = g.left_out.get(request)
    verdict = Verdict(doubt=reason, is_wrong=True) if reason else oracle(feed)
    is_empty = any(not x.size for x in feed.values())
    if g.may_lose_reshapes and is_empty and (verdict.outputs is None or verdict.is_wrong):
        verdict.doubt = "a Reshape that fusing may remove takes a size of 0 for another"
        verdict.may_be_answered = True
    return verdict


def row_by_row(g: Draft, oracle: Oracle, request: int) -> tuple[Feed, Verdict]:
    """A model whose inputs and outputs are all fixed at a leading 1 runs each row alone."""
    feeds = [feed_for(g, request) for _ in range(g.pick(1, 2, 3, 7) if g.requests > 1 else 2)]
    feeds = [f for f in feeds if all(f[name].shape == x.shape for name, x in feeds[0].items())]
    verdicts = [consult(g, oracle, feed, request) for feed in feeds]
    answers = [verdict.outputs for verdict in verdicts if verdict.outputs is not None]
    if len(answers) < len(feeds) or any(y.shape[:1] != (1,) for y in answers[0]):
        return feeds[0], verdicts[0]
    whole = {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}
    verdict = next((verdict for verdict in verdicts if verdict.doubt), verdicts[0])
    verdict.outputs = [np.concatenate(parts) for parts in zip(*answers, strict=True)]
    return whole, verdict


def make(format_name: str, seed: int, index: int) -> Case:
    g = recipes.draw(format_name, seed, index)
    case = Case(format_name, index, str(g), is_half=g.is_half)
    case.is_quantised = any(value.quant for value in g.values)
    try:
        case.content, oracle = (tflite_oracle if g.is_tflite else onnx_oracle).load(g)
    except Unfit as reason:
        case.skipped = str(reason)
        return case
    takes_rows = g.batch == 1 and all(x.shape[:1] == [1] for x in [*g.inputs, *g.outputs])
    for request in range(g.requests):
        if takes_rows:
            case.requests.append(row_by_row(g, oracle, request))
        else:
            feed = feed_for(g, request)
            case.requests.append((feed, consult(g, oracle, feed, request)))
    if all(verdict.outputs is None for _, verdict in case.requests):
        case.skipped, case.requests = "the oracle answers none of its requests", []
    return case


def _send(format_name: str, seed: int, indices: Sequence[int], pipe: Connection) -> None:
    faulthandler.disable()
    tflite_oracle.silence()
    np.seterr(all="ignore")
    for index in indices:
        try:
            pipe.send(make(format_name, seed, index))
        except Exception as error:
            pipe.send(RuntimeError(f"could not make {format_name}-{index}: {error!r}"))


def make_all(format_name: str, seed: int, indices: Sequence[int]) -> Iterator[Case]:
    """In a child process, because both oracles crash on some inputs."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(indices):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_send, args=(format_name, seed, indices[done:], writer))
        child.start()
        writer.close()
        try:
            for index in indices[done:]:
                done += 1
                case = reader.recv()
                if isinstance(case, Exception):
                    raise case
                assert case.index == index
                yield case
        except EOFError:
            yield Case(format_name, indices[done - 1], skipped="the oracle crashed")
        finally:
            child.kill()
            child.join()
            reader.close()
