"""Converts ibm-granite/granite-4.0-350m from safetensors to an 8-bit GGUF file.

Usage: granite_to_gguf.py WEIGHTS_FOLDER OUT.gguf. Needs the `gguf` package.

llama.cpp's own converter needs PyTorch, a larger download than the model. This one
handles only this model's layout: dense, attention in every layer, tied embeddings.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
Tensor = NDArray[np.float32]

GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "output_linear": "ffn_down",
    "norm": "output_norm",
}


def add_hyperparameters(writer: gguf.GGUFWriter, config: Config) -> None:
    heads = config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    texts = {index: text for text, index in tokenizer["model"]["vocab"].items()}
    types = [gguf.TokenType.NORMAL] * size
    for token in tokenizer["added_tokens"]:
        control = token["special"] or token["content"].startswith("<|")
        texts[token["id"]] = token["content"]
        types[token["id"]] = (
            gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list([texts[index] for index in range(size)])
    writer.add_token_types(types)
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.add_special_token["bos"] = False
    special.add_to_gguf(writer)


def read_safetensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """The format is an 8-byte length, a JSON header of that length, then the data."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{path}: {name} is {entry['dtype']}, expected BF16")
        low, high = entry["data_offsets"]
        halves = np.asarray(raw[start + low : start + high]).view(np.uint16)
        # NumPy lacks bfloat16, which is the upper half of a float32.
        tensor = (halves.astype(np.uint32) << 16).view(np.float32)
        yield name, tensor.reshape(entry["shape"])


def interleave(tensor: Tensor, heads: int) -> Tensor:
    """llama.cpp rotates adjacent pairs, where the original pairs a head's two halves."""
    halves = tensor.reshape(heads, 2, -1, tensor.shape[1])
    return halves.swapaxes(1, 2).reshape(tensor.shape)


def gguf_tensors(folder: Path, config: Config) -> Iterator[tuple[str, Tensor]]:
    heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config["num_key_value_heads"],
    }
    for name, tensor in read_safetensors(folder / "model.safetensors"):
        parts = name.split(".")  # such as model.layers.3.self_attn.q_proj.weight
        block = f"blk.{parts[2]}." if parts[1] == "layers" else ""
        kind = parts[-2]
        if kind == "input_linear":
            gate, up = np.split(tensor, 2)
            yield f"{block}ffn_gate.weight", gate
            yield f"{block}ffn_up.weight", up
        else:
            ordered = interleave(tensor, heads[kind]) if kind in heads else tensor
            yield f"{block}{GGUF_NAMES[kind]}.weight", ordered


def convert(folder: Path, out: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(out, "granite")
    add_hyperparameters(writer, config)
    add_tokenizer(writer, folder, config["vocab_size"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in gguf_tensors(folder, config):
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
