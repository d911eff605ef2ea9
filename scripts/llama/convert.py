# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.17.1", "huggingface-hub>=0.34,<3", "ml-dtypes>=0.5,<1", "safetensors>=0.5,<1"]
# ///
"""Downloads SmolLM2 and writes it as a GGUF file. Usage: convert.py OUTPUT [REPOSITORY]"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy
import safetensors
from huggingface_hub import hf_hub_download

REPOSITORY = sys.argv[2] if len(sys.argv) > 2 else "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def add_shape(writer, config):
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(download("tokenizer.json"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    control = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in sorted(safetensors.deserialize(download("model.safetensors"))):
        shape = tensor["shape"]
        weights = numpy.frombuffer(tensor["data"], ml_dtypes.bfloat16).reshape(shape)
        if heads := rotated.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head, where Transformers rotates its two halves.
            weights = weights.reshape(heads, 2, -1, shape[1]).transpose(0, 2, 1, 3).reshape(shape)
        kind = gguf.GGMLQuantizationType.F32 if len(shape) == 1 else gguf.GGMLQuantizationType.Q8_0
        stored = gguf.quantize(weights.astype(numpy.float32), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored, raw_dtype=kind)


def main(output):
    config = json.loads(download("config.json"))
    writer = gguf.GGUFWriter(output, "llama")
    for add in (add_shape, add_tokenizer, add_weights):
        add(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
