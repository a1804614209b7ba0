"""Downloads a chat model, and writes libchat.a, chat.h, chat.weights and chat.tokens."""

import json
from pathlib import Path
from typing import Any

import hlolift
import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP = 32  # Weights to a scale.
CHUNK = 32  # Tokens of the prompt in one call.
CAPACITY = 2048

CONFIG = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
LAYERS, HEADS, KV_HEADS = (CONFIG[f"num_{key}"] for key in ("hidden_layers", "attention_heads", "key_value_heads"))
HEAD = CONFIG["hidden_size"] // HEADS


def quantise(matrix: Any) -> Any:
    """Codes of four bits, and a scale for each group: of several, the one with the least error."""
    groups = matrix.reshape(len(matrix), -1, GROUP)
    extreme = jnp.take_along_axis(groups, jnp.abs(groups).argmax(-1, keepdims=True), -1)
    scales = jnp.where(extreme == 0, 1, extreme) / -jnp.linspace(7, 9, 5)[:, None, None, None]
    errors = ((jnp.clip(jnp.round(groups / scales), -8, 7) * scales - groups) ** 2).sum(-1, keepdims=True)
    best = jnp.take_along_axis(scales, errors.argmin(0, keepdims=True), 0)[0].astype(jnp.float16)
    return jnp.clip(jnp.round(groups / best), -8, 7).astype(jnp.int4), best


def expand(codes: Any, scales: Any) -> Any:
    return (codes.astype(jnp.float32) * scales.astype(jnp.float32)).reshape(len(codes), -1)


def step(weights: Any, cache: Any, tokens: Any, start: Any, count: Any) -> Any:
    """The likeliest token after the first `count`, and the cache with these in it from `start` on."""
    positions = start + jnp.arange(len(tokens))
    angles = positions[:, None, None] * CONFIG["rope_theta"] ** (-np.arange(0, HEAD, 2, dtype=np.float32) / HEAD)
    cos, sin, visible = jnp.cos(angles), jnp.sin(angles), jnp.arange(CAPACITY) <= positions[:, None]

    def norm(x: Any, name: str) -> Any:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + CONFIG["rms_norm_eps"]) * weights[name]

    def dense(x: Any, name: str) -> Any:
        return x @ expand(*weights[name]).T

    def rotate(x: Any) -> Any:
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = expand(*(part[tokens] for part in weights["embed_tokens"]))
    for i in range(LAYERS):
        h = norm(x, f"layers.{i}.input_layernorm")
        q, k, v = (dense(h, f"layers.{i}.self_attn.{part}_proj").reshape(len(x), -1, HEAD) for part in "qkv")
        cache = jax.lax.dynamic_update_slice(cache, jnp.stack([rotate(k), v]).swapaxes(1, 2)[None], (i, 0, 0, start, 0))
        scores = jnp.einsum("thgd,hsd->hgts", rotate(q).reshape(len(x), KV_HEADS, -1, HEAD), cache[i, 0]) * HEAD**-0.5
        attended = jnp.einsum("hgts,hsd->thgd", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), cache[i, 1])
        x += dense(attended.reshape(len(x), -1), f"layers.{i}.self_attn.o_proj")
        h = norm(x, f"layers.{i}.post_attention_layernorm")
        h = jax.nn.silu(dense(h, f"layers.{i}.mlp.gate_proj")) * dense(h, f"layers.{i}.mlp.up_proj")
        x += dense(h, f"layers.{i}.mlp.down_proj")
    return dense(norm(x[count - 1][None], "norm"), "embed_tokens").argmax(), cache


def write_tokens(path: Path) -> None:
    """Each token's length in a byte, and its bytes. The tokeniser's file spells the unprintable ones from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    numbers = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text("utf-8"))["model"]["vocab"]
    tokens = (bytes(byte_of[letter] for letter in token) for token in sorted(numbers, key=numbers.get))
    path.write_bytes(b"".join(bytes([len(token)]) + token for token in tokens))


def main() -> None:
    file = load_file(hf_hub_download(MODEL, "model.safetensors"))
    floats = {name.removeprefix("model.").removesuffix(".weight"): w.astype(np.float32) for name, w in file.items()}
    weights = {name: jax.jit(quantise)(w) if w.ndim == 2 else w for name, w in floats.items()}
    cache, zero = np.zeros((LAYERS, 2, KV_HEADS, CAPACITY, HEAD), np.float32), np.int32(0)
    models = [
        hlolift.compile(step, weights, cache, np.zeros(length, np.int32), zero, zero, bind=0, state=1, name=name)
        for name, length in (("prefill", CHUNK), ("decode", 1))
    ]
    hlolift.save(models, "libchat.a", name="chat", header="chat.h", external_weights="chat.weights")
    write_tokens(Path("chat.tokens"))


if __name__ == "__main__":
    main()
