"""Converts a SmolLM2 model for llama.cpp, without the PyTorch that llama.cpp's own converter needs.

usage: to_gguf.py HUB_NAME_OR_FOLDER OUTPUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy the weights' bfloat16)
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
SIZES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
    "rope_freq_base": "rope_theta",
}


def fetch(source: str) -> Path:
    if Path(source).is_dir():
        return Path(source)
    paths = [hf_hub_download(source, name) for name in FILES]
    return Path(paths[0]).parent


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, folder: Path, layers: int, head_size: int) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, layers)
    for name, stored in load_file(folder / "model.safetensors").items():
        weights = stored.astype(numpy.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours.
            places = [divmod(index, head_size) for index in range(len(weights))]
            weights = weights[
                [head * head_size + row // 2 + row % 2 * head_size // 2 for head, row in places]
            ]
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim > 1 else gguf.GGMLQuantizationType.F32
        renamed = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)


def convert(folder: Path, output: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    output.parent.mkdir(parents=True, exist_ok=True)
    unfinished = output.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    for setting, key in SIZES.items():
        getattr(writer, f"add_{setting}")(config[key])
    add_tokenizer(writer, folder)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    add_weights(writer, folder, config["num_hidden_layers"], head_size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(output)


if __name__ == "__main__":
    convert(fetch(sys.argv[1]), Path(sys.argv[2]))
