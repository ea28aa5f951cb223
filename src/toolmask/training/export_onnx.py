"""Export a sentence-transformers model to an int8 ONNX encoder.

transformers needs an older tokenizers than toolmask does, so this file imports nothing from
toolmask and runs in an environment of its own: `toolmask export-encoder` starts it.
"""

import logging
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import AutoModel

_MAX_TOKENS = 384


def export_onnx(repository: str, revision: str, folder: Path) -> None:
    """Write `model_quantized.onnx` and `tokenizer.json` into the existing `folder`.

    The graph takes int64 `input_ids` and `attention_mask` of shape (1, n), with n from 1 to 384,
    and returns the last hidden state, of shape (1, n, width).
    """
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = hf_hub_download(repository, "tokenizer.json", revision=revision)
        full = Path(scratch, "model.onnx")
        quantized = Path(scratch, "model_quantized.onnx")
        _export_float(repository, revision, full)
        model = onnx.load(full)
        _pack_feed_forward_outputs(model.graph)
        quantize_dynamic(
            model,
            quantized,
            # Gather covers the embedding tables, which are most of a multilingual model.
            op_types_to_quantize=["MatMul", "Gather"],
            per_channel=True,
            # Full-range signed weights overflow a 16-bit sum on x86 processors without VNNI.
            weight_type=QuantType.QInt8,
            reduce_range=True,
            # Skips the layers packed above, whose weights are no longer constants.
            extra_options={"MatMulConstBOnly": True},
        )
        shutil.copyfile(quantized, folder / quantized.name)
        shutil.copyfile(tokenizer, folder / "tokenizer.json")


def _export_float(repository: str, revision: str, path: Path) -> None:
    model = AutoModel.from_pretrained(
        repository,
        revision=revision,
        use_safetensors=True,
        dtype=torch.float32,
        # Plain attention exports without the fused kernel's guards against NaN.
        attn_implementation="eager",
    )
    # Two tensors, as the exporter would treat one passed twice as a single input.
    example = tuple(torch.ones((1, 8), dtype=torch.int64) for _ in range(2))
    tokens = torch.export.Dim("tokens", min=1, max=_MAX_TOKENS)
    torch.onnx.export(
        _LastHiddenState(model).eval(),
        example,
        path,
        input_names=["input_ids", "attention_mask"],
        output_names=["last_hidden_state"],
        dynamic_shapes=({1: tokens}, {1: tokens}),
        # Fixed, so that a newer torch does not raise the onnxruntime version needed.
        opset_version=18,
        verbose=False,
    )


def _pack_feed_forward_outputs(graph: onnx.GraphProto) -> None:
    """Store each feed-forward block's second matrix as int8, but multiply by it in float.

    Rounding the input of these layers to 8 bits takes all-mpnet-base-v2's cosine with the
    original down to 0.84. onnxruntime folds the Cast and Mul once, when it loads the model.
    """
    matrices = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    for tensor in list(graph.initializer):
        name = tensor.name
        # They are the only matrices with more inputs than outputs.
        if name not in matrices or tensor.dims[0] <= tensor.dims[1]:
            continue
        weights = numpy_helper.to_array(tensor)
        scale = np.maximum(np.abs(weights).max(axis=0) / 127, np.finfo(np.float32).tiny)
        packed = np.round(weights / scale).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(packed, f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}_step"))
        cast = helper.make_node("Cast", [tensor.name], [f"{name}_float"], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)
        graph.node.insert(1, helper.make_node("Mul", [f"{name}_float", f"{name}_step"], [name]))


# Module is Any to mypy where torch is not installed.
class _LastHiddenState(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Leaves the unused pooler out of the graph."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


if __name__ == "__main__":
    # The libraries' advice is nothing that a user can act on.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    try:
        export_onnx(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except OSError as error:
        sys.exit(str(error))
