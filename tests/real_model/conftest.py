"""Serves SmolLM2-135M-Instruct with llama.cpp, from a GGUF file made of its publisher's weights."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the weights' bfloat16)
import pytest
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from support.launch import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def describe(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def convert(source, target):
    config = json.loads((source / "config.json").read_bytes())
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    describe(writer, config)
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in load_file(source / "model.safetensors").items():
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, not the two halves
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        weights = weights.astype("float32" if weights.ndim == 1 else "float16")
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file():
    path = ROOT / "build" / "models" / "smollm2.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        convert(Path(snapshot_download(MODEL, allow_patterns=FILES)), draft := path.with_suffix(".part"))
        draft.rename(path)
    return path


@pytest.fixture(scope="session")
def server():
    """The address of a running llama-server."""
    assert shutil.which("llama-server"), "llama.cpp's llama-server is not on PATH; see CONTRIBUTING.md"
    options = ["--model", model_file(), "--alias", "smollm2", "--ctx-size", "512", "--parallel", "1", "--threads", "1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(["llama-server", *options, "--metrics", "--host", "127.0.0.1", "--port", str(port)]) as llama:
        try:
            while True:
                assert llama.poll() is None, "llama-server stopped"
                with suppress(OSError), urlopen(url + "/health", timeout=5):
                    break
                time.sleep(0.1)
            yield url
        finally:
            llama.terminate()
