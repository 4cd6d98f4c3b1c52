"""Trains a small transformer with a compiler, so that no kernel comes from an eager operator of the model.

    models.py compiled|jax STEPS

A comment "MODE: PATTERN" means that every kernel of that mode whose name matches the pattern belongs to a line with
the same comment.
"""

import os
import sys
import tempfile
from typing import Any

BATCH, TOKENS, WIDTH, HEADS, LAYERS, VOCAB = 16, 512, 768, 12, 2, 8192


def compiled(steps: int) -> None:
    """gpt.py's blocks under torch.compile, with an eager loss and optimizer."""
    import torch
    from gpt import Block

    torch.set_default_device("cuda")
    blocks = (Block() for _ in range(LAYERS))
    layers = torch.nn.Sequential(torch.nn.Embedding(VOCAB, WIDTH), *blocks, torch.nn.Linear(WIDTH, VOCAB)).bfloat16()
    optimizer = torch.optim.AdamW(layers.parameters(), lr=1e-4, fused=True)
    tokens = torch.randint(VOCAB, (BATCH, TOKENS))
    model = torch.compile(layers)
    for _ in range(steps):
        logits = model(tokens)  # compiled: triton_|nvjet|gemm|flash|sdpa
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())  # compiled: SoftMax|nll_loss
        loss.backward()
        optimizer.step()  # compiled: FusedAdam|FusedOptimizer
        optimizer.zero_grad()
    torch.cuda.synchronize()


def with_jax(steps: int) -> None:
    """One jitted step with the forward pass, the gradients and the update. Matrix products stay in cuBLAS."""
    os.environ["JAX_PLATFORMS"] = "cuda"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false")
    import jax
    from jax import numpy as jnp

    def normalize(x: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)

    def block(x: jax.Array, weights: dict[str, jax.Array]) -> jax.Array:
        qkv = normalize(x) @ weights["qkv"]  # jax: gemm|nvjet|cutlass
        q, k, v = qkv.reshape(BATCH, TOKENS, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(-1, -2)  # jax: gemm|nvjet|cutlass
        attention = jax.nn.softmax(scores / 8)
        attended = attention @ v  # jax: gemm|nvjet|cutlass
        x = x + attended.transpose(0, 2, 1, 3).reshape(x.shape) @ weights["out"]  # jax: gemm|nvjet|cutlass
        hidden = normalize(x) @ weights["up"]  # jax: gemm|nvjet|cutlass
        hidden = jax.nn.gelu(hidden)
        return x + hidden @ weights["down"]  # jax: gemm|nvjet|cutlass

    def loss(weights: dict[str, Any], tokens: jax.Array) -> jax.Array:
        x = weights["embedding"][tokens]
        for layer in weights["layers"]:
            x = block(x, layer)
        logits = x @ weights["head"]  # jax: gemm|nvjet|cutlass
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[..., None], axis=-1).mean()

    @jax.jit
    def step(weights: dict[str, Any], tokens: jax.Array) -> dict[str, Any]:
        gradients = jax.grad(loss)(weights, tokens)
        return jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, weights, gradients)

    def matrix(rows: int, columns: int) -> jax.Array:
        return jnp.full((rows, columns), 0.01)

    shapes = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    layers = [{name: matrix(*shape) for name, shape in shapes.items()} for _ in range(LAYERS)]
    weights = {"embedding": matrix(VOCAB, WIDTH), "layers": layers, "head": matrix(WIDTH, VOCAB)}
    tokens = jnp.arange(BATCH * TOKENS).reshape(BATCH, TOKENS) % VOCAB
    for _ in range(steps):
        weights = jax.block_until_ready(step(weights, tokens))


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = os.path.join(caches, variable)
        {"compiled": compiled, "jax": with_jax}[sys.argv[1]](int(sys.argv[2]))


if __name__ == "__main__":
    main()
