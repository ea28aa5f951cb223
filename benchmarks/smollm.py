"""SmolLM models (Apache 2.0, by Hugging Face) as GGUF files, and a llama.cpp server for them."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy the weights' bfloat16)
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors import safe_open

from benchmarks.data import ROOT
from tests.support.processes import free_port, server_process
from toolmask.core.json_data import Json


@dataclass(frozen=True)
class Model:
    name: str
    revision: str
    architecture: str
    pre_tokenizer: str
    template: str
    window: int


SMOLLM2 = Model(
    name="SmolLM2-135M-Instruct",
    revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    architecture="llama",
    pre_tokenizer="smollm",
    template="smollm2.jinja",
    window=8192,
)
SMOLLM3 = Model(
    name="SmolLM3-3B",
    revision="fcdab600285a1a9288ed2b08a38e2499bb9cca79",
    architecture="smollm3",
    pre_tokenizer="smaug-bpe",
    template="smollm3.jinja",
    window=32_768,
)


def model_file(model: Model, quantisation: str, programs: Path) -> Path:
    """Made once, under build/models. `programs` holds llama-quantize."""
    path = ROOT / f"build/models/{model.name}-{quantisation}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        plain, partial = path.with_suffix(".f16"), path.with_suffix(".partial")
        _convert(model, plain)
        command = [programs / "llama-quantize", plain, partial]
        subprocess.run([*command, quantisation], check=True, capture_output=True)
        plain.unlink()
        partial.rename(path)
    return path


@contextmanager
def llama_server(
    programs: Path, model: Model, file: Path, log: Path, *options: str, port: int | None = None
) -> Iterator[str]:
    """The base URL of a server with one slot, so that each call meets the last one's cache."""
    port, template = port or free_port(), ROOT / "examples" / model.template
    command = [
        *(programs / "llama-server", "--model", file, "--alias", file.stem, "--offline"),
        *("--host", "127.0.0.1", "--port", port, "--ctx-size", model.window, "--parallel", 1),
        *("--cache-ram", 0, "--jinja", "--chat-template-file", template, *options),
    ]
    with server_process(command, f"http://127.0.0.1:{port}/health", log):
        yield f"http://127.0.0.1:{port}/v1"


def _convert(model: Model, path: Path) -> None:
    wanted = ["config.json", "tokenizer.json", "*.safetensors"]
    repository = f"HuggingFaceTB/{model.name}"
    folder = Path(snapshot_download(repository, revision=model.revision, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, model.architecture)
    _add_shape(writer, config)
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()), config)
    writer.add_tokenizer_pre(model.pre_tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for shard in sorted(folder.glob("*.safetensors")):
        with safe_open(shard, "numpy") as weights:
            for name in weights.keys():  # noqa: SIM118 (it is no dict)
                tensor = weights.get_tensor(name)
                if count := heads.get(name.split(".")[-2]):
                    tensor = _interleaved(tensor, count)
                kind = "float32" if tensor.ndim == 1 else "float16"
                writer.add_tensor(str(names.get_name(name, [".weight"])), tensor.astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, config: Json) -> None:
    added = {each["content"]: each for each in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {token: each["id"] for token, each in added.items()}
    merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    kinds = {
        token: gguf.TokenType.CONTROL if each["special"] else gguf.TokenType.USER_DEFINED
        for token, each in added.items()
    }
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _interleaved(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """llama.cpp rotates neighbouring rows of a head, where the weights pair its two halves."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
