"""Exports a Hugging Face GPT-2 to a repository, with its key and value cache as Triton's `state`.

usage: export_decoder.py HUB_ID MODEL_FOLDER

It needs torch and transformers, and nothing of this project.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")
transformers: Any = importlib.import_module("transformers")


def export(hub_id: str, folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(hub_id, attn_implementation="eager")
    layers, heads = model.config.n_layer, model.config.n_head
    width = model.config.n_embd // heads

    def step(_: Any, ids: Any, *past: Any) -> tuple[Any, ...]:
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        seen = past[0].shape[2] + ids.shape[1]
        positions = torch.arange(seen)[past[0].shape[2] :][None]
        allowed = torch.arange(seen)[None] <= positions[0][:, None]
        result = model(
            ids,
            past_key_values=transformers.DynamicCache.from_legacy_cache(pairs),
            position_ids=positions,
            attention_mask=torch.where(allowed, 0.0, -1e30)[None, None],
            use_cache=True,
        )
        present = result.past_key_values.to_legacy_cache()
        return result.logits[:, -1], *(tensor for pair in present for tensor in pair)

    module = type("Step", (torch.nn.Module,), {"forward": step})()
    module.model = model
    names = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    past, present = ([f"{tense}.{name}" for name in names] for tense in ("past", "present"))
    (folder / "1").mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        module.eval(),
        (torch.tensor([[1, 2]]), *(torch.zeros(1, heads, 3, width) for _ in names)),
        str(folder / "1/model.onnx"),
        input_names=["input_ids", *past],
        output_names=["logits", *present],
        dynamic_axes={"input_ids": {1: "new"}}
        | {name: {2: "past"} for name in past}
        | {name: {2: "all"} for name in present},
        opset_version=17,
        dynamo=False,
    )
    states = "".join(
        f'  state {{ input_name: "{before}" output_name: "{after}" data_type: TYPE_FP32\n'
        f"    dims: [1, {heads}, -1, {width}]\n"
        f"    initial_state {{ dims: [1, {heads}, 0, {width}] zero_data: true }} }}\n"
        for before, after in zip(past, present, strict=True)
    )
    (folder / "config.pbtxt").write_text(f"max_batch_size: 0\nsequence_batching {{\n{states}}}\n")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
