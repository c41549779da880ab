"""xformers' memory-efficient attention on CUDA, and the same function through SDPA elsewhere."""

import warnings

from torch import Tensor

from inverter_variants.full import call_fused, full_attention

NO_KERNEL = "xformers has no kernel"
INSTEAD = "The 'full' attention computes the same function from the same weights."


def xformers_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Exact softmax attention through xformers' memory-efficient kernel.

    On CUDA it needs the `xformers` extra. On any other device it is `full_attention`, and needs nothing.

    >>> import torch
    >>> from inverter.variants import xformers_attention
    >>> q, k, v = torch.randn(3, 2, 4, 10, 8).unbind()
    >>> expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    >>> torch.allclose(xformers_attention(q, k, v), expected, atol=1e-5)
    True

    Args:
        q: Queries, (batch, heads, tokens, head size).
        k: Keys, of the same shape.
        v: Values, of the same shape, which is also the result's.
    """
    if not q.is_cuda:
        return full_attention(q, k, v)
    try:
        return call_fused(call_xformers, q, k, v)
    except NotImplementedError:
        _require_library()
    # Blackwell has none for fp32, in which every model is scored.
    warnings.warn(f"{NO_KERNEL} for {q.dtype} on this GPU, so PyTorch's computes the same function.", stacklevel=1)
    return full_attention(q, k, v)


def call_xformers(q: Tensor, k: Tensor, v: Tensor, scale: float | None = None) -> Tensor:
    try:
        from xformers.ops import memory_efficient_attention
    except ImportError as error:
        raise ImportError(
            f"On CUDA, the 'xformers' attention needs its extra: pip install '.[xformers]' ({error}). {INSTEAD}"
        ) from error
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))  # xformers puts tokens before heads
    return memory_efficient_attention(q, k, v, scale=scale).transpose(1, 2)


def _require_library() -> None:
    """Without its compiled library, xformers imports all the same, and then rejects every input."""
    from xformers._cpp_lib import _cpp_library_load_exception as failure

    if failure is None:
        return
    while failure.__cause__ is not None:
        failure = failure.__cause__
    remedy = "Install a build of xformers for this torch."
    if "libcudart.so.12" in str(failure):
        remedy = "Run pip install nvidia-cuda-runtime-cu12, or put its lib folder on LD_LIBRARY_PATH if you have."
    raise ImportError(f"xformers can't load its compiled library ({str(failure).splitlines()[0]}). {remedy} {INSTEAD}")
