"""The floating-point operations in a forward pass's matrix products. A training step is counted as three passes."""

from torch import nn

from inverter_variants.probsparse import sample_size


def attention_flops(attention: str, tokens: int, dim: int, heads: int) -> int | None:
    """One layer on one window, without its projections. None for a layer whose work is unknown."""
    return {
        **dict.fromkeys(("full", "naive", "xformers"), 4 * tokens**2 * dim),
        "probsparse": 8 * min(sample_size(tokens), tokens) * tokens * dim,
        **dict.fromkeys(("flow", "latent"), 4 * tokens * dim**2 // heads),
        "none": 0,
    }.get(attention)


def linear_flops(module: nn.Module, tokens: int) -> int:
    """Every weight matrix meets every token once, apart from the one for gaps, which complete windows skip."""
    matrices = [weight for name, weight in module.named_parameters() if weight.ndim == 2 and not name.endswith("gaps")]
    return 2 * tokens * sum(weight.numel() for weight in matrices)
