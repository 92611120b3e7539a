"""The peers of text_speed.py, in a Python of their own. It imports nothing of the tests.

text_peers.py engines FP32.onnx INT8.onnx
    For each line of token ids, prints each engine's seconds.
text_peers.py ready FOLDER
    Prints a line once sentence-transformers has embedded a text.
"""

import functools
import importlib.util
import json
import sys
import time
from collections.abc import Callable
from typing import Any

Run = Callable[[dict[str, Any]], object]
BATCH_SIZES = (1, 4)


def load_engines(path: str, quantised: str) -> tuple[dict[str, Run], list[str]]:
    """Those that are installed, on one thread; and the names of the model's inputs."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    engines: dict[str, Run] = {}
    for precision, file in ("fp32", path), ("int8", quantised):
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        engines[f"ONNX Runtime, {precision}"] = functools.partial(session.run, None)
    if importlib.util.find_spec("openvino"):
        # If its telemetry cannot be imported, OpenVINO uses a stub that sends nothing.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        for precision, hint in ("fp32", {"INFERENCE_PRECISION_HINT": "f32"}), ("default", {}):
            settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, **hint}
            request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
            engines[f"OpenVINO, {precision}"] = functools.partial(
                request.infer, share_inputs=True, share_outputs=True
            )
    return engines, [port.name for port in session.get_inputs()]


def best_seconds(run: Run, names: list[str], texts: list[list[int]]) -> float:
    """With the texts sorted by length and padded beforehand, in the best size of batch."""
    import numpy as np

    texts, times = sorted(texts, key=len), []
    for size in BATCH_SIZES:
        feeds = []
        for start in range(0, len(texts), size):
            rows = texts[start : start + size]
            ids, mask, types = np.zeros((3, len(rows), len(rows[-1])), np.int64)
            for i, row in enumerate(rows):
                ids[i, : len(row)], mask[i, : len(row)] = row, 1
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
            feeds.append({name: feed[name] for name in names})
        began = time.perf_counter()
        for feed in feeds:
            run(feed)
        times.append(time.perf_counter() - began)
    return min(times)


def main(command: str, path: str, quantised: str = "") -> None:
    if command == "engines":
        engines, names = load_engines(path, quantised)
        for texts in map(json.loads, sys.stdin):
            seconds = {name: best_seconds(run, names, texts) for name, run in engines.items()}
            print(json.dumps(seconds), flush=True)
    elif importlib.util.find_spec("sentence_transformers"):
        from sentence_transformers import SentenceTransformer

        SentenceTransformer(path, device="cpu").encode(["ready"])
        print("ready", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
