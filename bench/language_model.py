"""Times SmolLM2-135M-Instruct beside llama.cpp: a prompt of 128 tokens, and 32 tokens generated one at a time.

    bench/run language_model THREADS [--capacity N] [--json FILE] [--only CASE ...] [-- FLAGS FOR aot-compile]

The model is plain JAX. One export, whose number of tokens is symbolic, becomes one library with two sizes, which
share their weights and a donated KV cache. Each case is checked against JAX and then timed in turn with llama.cpp.
`speed-up` is llama.cpp's time over ours, each the least of all runs.

It needs specialists.txt, from which `bench/run` builds llama.cpp for this CPU.
"""

import argparse
import contextlib
import ctypes
import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import jax
import jax.numpy as jnp
import llama_cpp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152
THETA, EPSILON = 1e5, 1e-5
GROUP = 32  # Weights to a scale, as in Q8_0 and Q4_0.
PROMPT, GENERATED = 128, 32
CAPACITY = 2048
PARTS = {  # Hugging Face's names, and GGUF's.
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def pretrained() -> dict[str, np.ndarray]:
    """The weights in f32, under GGUF's names. A matrix is [outputs, inputs]."""
    file = load_file(hf_hub_download(MODEL, "model.safetensors"))
    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    names |= {f"model.layers.{i}.{theirs}": f"blk.{i}.{ours}" for i in range(LAYERS) for theirs, ours in PARTS.items()}
    return {ours: file[f"{theirs}.weight"].astype(np.float32) for theirs, ours in names.items()}


def quantise(w: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Integers [outputs, groups, GROUP], and scales [outputs, groups]."""
    groups, most = w.reshape(len(w), -1, GROUP), jnp.iinfo(dtype).max
    scales = np.maximum(np.abs(groups).max(-1), 1e-12) / most
    return np.round(groups / scales[..., None]).astype(np.int8).astype(dtype), scales


def expand(w, rows=slice(None)):
    if not isinstance(w, tuple):
        return w[rows].astype(jnp.float32)
    return (w[0][rows].astype(jnp.float32) * w[1][rows][..., None]).reshape(-1, w[0].shape[1] * GROUP)


def plain_product(x, w):
    return x @ expand(w).T


def transposed_product(x, w):
    """The same, on Flax's layout of [inputs, outputs]."""
    return x @ (w[0].transpose(1, 2, 0).astype(jnp.float32) * w[1].T[:, None]).reshape(-1, len(w[0]))


def integer_product(x, w):
    """As llama.cpp does it: the activations are rounded to bytes too."""
    groups = x.reshape(x.shape[0], -1, GROUP)
    scales = jnp.maximum(jnp.abs(groups).max(-1), 1e-12) / 127
    rounded = jnp.round(groups / scales[..., None]).astype(jnp.int8)
    sums = jnp.einsum("tgk,ngk->tng", rounded, w[0].astype(jnp.int8), preferred_element_type=jnp.int32)
    return (sums * w[1] * scales[:, None]).sum(-1)


@dataclass
class Case:
    gguf_type: str
    dtype: type
    product: Callable = plain_product
    tolerance: float = 1e-3  # Of a logit, over the largest.

    def weights(self, floats: dict[str, np.ndarray]) -> dict:
        store = quantise if jnp.issubdtype(self.dtype, jnp.integer) else np.ndarray.astype
        return {name: store(w, self.dtype) if w.ndim == 2 else w for name, w in floats.items()}


CASES = {
    "f32": Case("ALL_F32", jnp.float32),
    "bf16": Case("MOSTLY_F16", jnp.bfloat16),
    "int8": Case("MOSTLY_Q8_0", jnp.int8),
    "int4": Case("MOSTLY_Q4_0", jnp.int4),
    "int8-transposed": Case("MOSTLY_Q8_0", jnp.int8, transposed_product),
    "int4-transposed": Case("MOSTLY_Q4_0", jnp.int4, transposed_product),
    # One activation that rounds the other way changes many after it, so these agree with JAX only to about 0.03.
    "int8-integer": Case("MOSTLY_Q8_0", jnp.int8, integer_product, tolerance=0.1),
    "int4-integer": Case("MOSTLY_Q4_0", jnp.int4, integer_product, tolerance=0.1),
}


def forward(product, weights, cache, tokens, start):
    """The last token's logits, and the cache with these tokens in it from `start` on."""
    positions = start + jnp.arange(tokens.shape[0])
    angles = positions[:, None, None] * THETA ** (-np.arange(0, HEAD, 2, np.float32) / HEAD)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    visible = jnp.arange(cache[0][0].shape[1]) <= positions[:, None]

    def norm(x, scale):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * scale

    def rotate(x):
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x, updated = expand(weights["token_embd"], tokens), []
    for i, (keys, values) in enumerate(cache):
        w = {part: weights[f"blk.{i}.{part}"] for part in PARTS.values()}
        h = norm(x, w["attn_norm"])
        q, k, v = (product(h, w[f"attn_{part}"]).reshape(x.shape[0], -1, HEAD) for part in "qkv")
        keys = jax.lax.dynamic_update_slice(keys, rotate(k).swapaxes(0, 1), (0, start, 0))
        values = jax.lax.dynamic_update_slice(values, v.swapaxes(0, 1), (0, start, 0))
        updated.append((keys, values))
        scores = jnp.einsum("thgd,hsd->hgts", rotate(q).reshape(-1, KV_HEADS, HEADS // KV_HEADS, HEAD), keys) * HEAD**-0.5
        attended = jnp.einsum("hgts,hsd->thgd", jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)), values)
        x += product(attended.reshape(-1, WIDTH), w["attn_output"])
        h = norm(x, w["ffn_norm"])
        x += product(jax.nn.silu(product(h, w["ffn_gate"])) * product(h, w["ffn_up"]), w["ffn_down"])
    return product(norm(x[-1:], weights["output_norm"]), weights["token_embd"])[0], updated


def aligned(shape, dtype=np.float32) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def empty_cache(capacity: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(aligned((KV_HEADS, capacity, HEAD)), aligned((KV_HEADS, capacity, HEAD))) for _ in range(LAYERS)]


def export(function, weights: dict, capacity: int, path: Path) -> None:
    tokens = jax.ShapeDtypeStruct(jax.export.symbolic_shape("t", constraints=[f"t <= {capacity}"]), np.int32)
    path.write_text(jax.export.export(function)(weights, empty_cache(capacity), tokens, np.int32(0)).mlir_module())


def build(command: list) -> tuple[float, int]:
    """The CPU seconds and the peak bytes of a compile. It starts from a small process, whose peak it inherits."""
    meter = "import os, sys; _, s, u = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
    meter += "; print(u.ru_utime + u.ru_stime, u.ru_maxrss); sys.exit(s != 0)"
    seconds, peak = subprocess.check_output([sys.executable, "-c", meter, *command]).split()
    return float(seconds), int(peak) << 10


class Library:
    """The compiled model, with a cache of its own that it updates in place."""

    def __init__(self, path: Path, threads: int, capacity: int):
        library = ctypes.CDLL(str(path))
        library.hlolift_context_new.restype = ctypes.c_void_p
        self.sizes = {1: library.model_size0, PROMPT: library.model_size1}
        self.arena = aligned(ctypes.c_size_t.in_dll(library, "model_arena_bytes").value, np.uint8)
        self.cache = jax.tree.leaves(empty_cache(capacity))
        self.tokens, self.start, self.logits = aligned(PROMPT, np.int32), aligned(1, np.int32), aligned(VOCABULARY)
        lists = [*self.cache, self.tokens, self.start], [self.logits, *self.cache]
        self.arguments = [(ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays)) for arrays in lists]
        context = library.hlolift_context_new(threads) if threads > 1 else None
        self.arguments += ctypes.c_void_p(self.arena.ctypes.data), ctypes.c_void_p(context)

    def __call__(self, tokens: np.ndarray, start: int) -> np.ndarray:
        self.tokens[: len(tokens)], self.start[0] = tokens, start
        if status := self.sizes[len(tokens)](*self.arguments):
            sys.exit(f"status {status}")
        return self.logits


def largest_error(library: Library, function, weights: dict, tokens: np.ndarray, capacity: int) -> float:
    """Against JAX, over a prompt and two tokens after it."""
    weights, cache, errors = jax.device_put(weights), empty_cache(capacity), []
    for start, end in (0, PROMPT), (PROMPT, PROMPT + 1), (PROMPT + 1, PROMPT + 2):
        expected, cache = function(weights, cache, tokens[start:end], np.int32(start))
        errors.append(np.abs(library(tokens[start:end], start) - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def seconds_of(model: Callable[[np.ndarray, int], np.ndarray], tokens: np.ndarray, repeats: int) -> list[float]:
    def least(steps: list[tuple[np.ndarray, int]]) -> float:
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            for step in steps:
                model(*step)
            times.append(time.perf_counter() - began)
        return min(times)

    return [least([(tokens[:PROMPT], 0)]), least([(tokens[i : i + 1], i) for i in range(GENERATED)])]


def write_gguf(floats: dict[str, np.ndarray], path: Path) -> None:
    """Without a tokeniser."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_rope_freq_base(THETA)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    for name, w in floats.items():
        if name.endswith(("attn_q", "attn_k")):  # llama.cpp rotates neighbours, not halves.
            w = w.reshape(-1, 2, HEAD // 2, WIDTH).swapaxes(1, 2).reshape(w.shape)
        writer.add_tensor(f"{name}.weight", w)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_of(kind: str, floats: dict[str, np.ndarray], folder: Path) -> Path:
    source, path = folder / "ALL_F32.gguf", folder / f"{kind}.gguf"
    if not source.exists():
        write_gguf(floats, source)
    if not path.exists():
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{kind}")
        options.pure = True  # Or Q4_0 would keep the embedding in 8 bits.
        if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
            sys.exit(f"llama.cpp cannot write {kind}")
    return path


@contextlib.contextmanager
def llama(path: Path, threads: int, capacity: int, flash_attention: int) -> Iterator[Callable[[np.ndarray, int], np.ndarray]]:
    """The same function as `Library`, in llama.cpp."""
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    options = llama_cpp.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = capacity, threads, threads
    options.flash_attn_type = flash_attention
    context = llama_cpp.llama_init_from_model(model, options)

    def call(tokens: np.ndarray, start: int) -> np.ndarray:
        if start == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        batch = llama_cpp.llama_batch_get_one(tokens.ctypes.data_as(llama_cpp.llama_token_p), len(tokens))
        if status := llama_cpp.llama_decode(context, batch):
            sys.exit(f"llama.cpp's status {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (VOCABULARY,))

    yield call
    llama_cpp.llama_free(context)
    llama_cpp.llama_model_free(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=["f32", "int8", "int4", "int8-integer", "int4-integer"])
    parser.add_argument("--capacity", type=int, default=CAPACITY, help="of the cache, in tokens")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3, help="for each contender in each round")
    parser.add_argument("--keep", type=Path, help="leave the programs, weights, libraries and GGUF files in this folder")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]

    quiet = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(quiet, None)
    llama_cpp.llama_backend_init()
    floats, scratch, rows = pretrained(), tempfile.TemporaryDirectory(), {}
    folder = (args.keep or Path(scratch.name)).resolve()
    folder.mkdir(exist_ok=True)
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=PROMPT + 2, dtype=np.int32)
    print(f"{'':16} {'prompt, tokens/s':^27} {'generation, tokens/s':^27} {'file, MB':^15} {'compile':^15} arena")
    print(f"{'case':16}" + "     ours llama.cpp speed-up" * 2 + "    ours    GGUF   CPU s      MB    MB   error")
    for name in args.only:
        case, stem = CASES[name], folder / name
        weights = case.weights(floats)
        function = jax.jit(functools.partial(forward, case.product), donate_argnums=1, keep_unused=True)
        program, arrays, shared = (stem.with_suffix(suffix) for suffix in (".mlir", ".npz", ".so"))
        export(function, weights, args.capacity, program)
        np.savez(arrays, *jax.tree.leaves(weights))
        position = len(jax.tree.leaves(weights)) + 2 * LAYERS  # Of `tokens`.
        options = ["--name", "model", "--cpu", "native", "--shape", f"{position}=1,{PROMPT}", *flags]
        seconds, peak = build([args.binary, program, "--weights", arrays, "-o", shared, *options])
        library = Library(shared, args.threads, args.capacity)
        error = largest_error(library, function, weights, tokens, args.capacity)
        if not error <= case.tolerance:
            sys.exit(f"{name}: the logits differ from JAX's by {error:.2g} of the largest")

        model, ours, theirs = gguf_of(case.gguf_type, floats, folder), [], []
        for _ in range(args.rounds):
            ours.append(seconds_of(library, tokens, args.repeats))
            for flash_attention in 0, 1:
                with llama(model, args.threads, args.capacity, flash_attention) as peer:
                    theirs.append(seconds_of(peer, tokens, args.repeats))
                    likeness = np.corrcoef(peer(tokens[:PROMPT], 0), library(tokens[:PROMPT], 0))[0, 1]
                    if likeness < 0.9 and case.dtype != jnp.int4:  # The two round to four bits differently.
                        sys.exit(f"{name}: llama.cpp computes something else")
        prompt, generation = np.min(theirs, 0) / np.min(ours, 0)
        size = shared.stat().st_size
        rows[name] = {"prompt": prompt, "generation": generation, "size": size / model.stat().st_size, "peak": peak / size}
        row = f"{name:16}"
        for count, our, their in zip((PROMPT, GENERATED), np.min(ours, 0), np.min(theirs, 0), strict=True):
            row += f" {count / our:8.1f} {count / their:9.1f} {their / our:8.2f}"
        row += f" {shared.stat().st_size / 1e6:7.0f} {model.stat().st_size / 1e6:7.0f} {seconds:7.1f} {peak / 1e6:7.0f}"
        print(f"{row} {library.arena.nbytes / 1e6:5.0f} {error:7.0e}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
