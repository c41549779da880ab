"""xformers' memory-efficient attention on CUDA, and the same function through SDPA elsewhere."""

from torch import Tensor

from inverter_variants.full import full_attention, pad_head


def call_xformers(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    try:
        from xformers.ops import memory_efficient_attention
    except ImportError as error:
        raise ImportError(
            "The 'xformers' attention needs the xformers extra on CUDA: pip install '.[xformers]'. "
            "The 'full' attention computes the same function from the same weights."
        ) from error

    size = q.shape[-1]
    q, k, v = (pad_head(x).transpose(1, 2) for x in (q, k, v))  # xformers puts tokens before heads
    return memory_efficient_attention(q, k, v, scale=size**-0.5).transpose(1, 2)[..., :size]


def xformers_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return call_xformers(q, k, v) if q.is_cuda else full_attention(q, k, v)
