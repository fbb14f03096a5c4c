"""Turn a Llama-style safetensors folder into a GGUF file, without torch.

It runs as `python -m hotgraph.models.embedded.convert FOLDER FILE`, so that the node holds neither
numpy nor the weights. It prints a line for each step, and last the reason if it fails.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from hotgraph.base import durable
from hotgraph.base.errors import Invalid

Q4, Q8 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0
# A CPU reads prompts fastest at Q4_0, but a small model can't spare the precision.
SMALL_WIDTH = 1024
_STORED_AS = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
# llama.cpp's name for a way to split text, by its steps: each is a pattern, or else a type.
_SPLITTERS: dict[Any, str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        "ByteLevel",
    ): "llama-bpe",
}
_USE_GGUF = "use a GGUF file of this model instead"


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, about in json.loads(data[8:start].tobytes()).items():
            if name == "__metadata__" or name.endswith("inv_freq"):
                continue
            first, last = about["data_offsets"]
            tensor: Any = data[start + first : start + last].view(_STORED_AS[about["dtype"]])
            if about["dtype"] == "BF16":  # the top half of a float32
                tensor = (tensor.astype(np.uint32) << 16).view(np.float32)
            yield name, np.asarray(tensor, np.float32).reshape(about["shape"])


def _pair_up(tensor: Any, heads: int) -> Any:
    """Transformers rotates the two halves of each head; llama.cpp rotates neighbouring rows."""
    halves = tensor.reshape(heads, 2, -1, *tensor.shape[1:])
    return halves.swapaxes(1, 2).reshape(tensor.shape)


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 10000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    splitter = tokenizer["pre_tokenizer"] or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex", step.get("type"))
        for step in splitter.get("pretokenizers", [splitter])
    )
    if steps not in _SPLITTERS:
        raise Invalid(f"its tokenizer is of a kind that hotgraph can't convert; {_USE_GGUF}.")
    tokens = [f"[PAD{id}]" for id in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for token, id in tokenizer["model"]["vocab"].items():
        tokens[id], kinds[id] = token, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_SPLITTERS[steps])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    special.add_special_token.setdefault("bos", False)  # or llama.cpp guesses from the splitter
    special.add_to_gguf(writer, quiet=True)


def convert(folder: Path, target: Path) -> None:
    config = _read_json(folder / "config.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters", {})
    architecture = _ARCHITECTURES.get(config.get("model_type"))
    if not architecture or rope.get("rope_type", rope.get("type", "default")) != "default":
        raise Invalid(f"only plain Llama-style models can be converted; {_USE_GGUF}.")
    draft = target.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, config["model_type"])
    usual = Q8 if config["hidden_size"] <= SMALL_WIDTH else Q4
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{usual.name}"])
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, config["vocab_size"])
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    names = gguf.get_tensor_name_map(architecture, layers)
    for count, (name, tensor) in enumerate(_tensors(folder)):
        if ".q_proj." in name:
            tensor = _pair_up(tensor, heads)
        elif ".k_proj." in name:
            tensor = _pair_up(tensor, config.get("num_key_value_heads", heads))
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if new_name is None:
            raise Invalid(f"it has a tensor, {name}, that hotgraph doesn't know; {_USE_GGUF}.")
        if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
            kind = usual if new_name.startswith("blk.") else Q8
            writer.add_tensor(new_name, gguf.quantize(tensor, kind), raw_dtype=kind)
        else:
            writer.add_tensor(new_name, tensor)
        print(f"{min(99, 100 * count // (9 * layers + 2))}%", flush=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    durable.sync(draft)
    durable.move(draft, target)


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]))
    except Invalid as error:
        sys.exit(str(error))
    except (OSError, KeyError, ValueError) as error:
        sys.exit(f"{error!r}; check that its files are whole and that the disk has room.")
