"""Kernels and layers with one fault each, and correct ones that are easily taken for faulty."""

import torch
import torch.nn.functional as F
from torch import nn

from inverter_variants import naive_attention as attend


def scores_of(q, k):
    return q @ k.mT * q.shape[-1] ** -0.5


def biased(bias):
    """`bias(query position, key position)` is added to the scores."""

    def kernel(q, k, v):
        position = torch.arange(k.shape[-2], dtype=torch.float64)
        return (scores_of(q, k) + bias(position[:, None], position).to(q)).softmax(dim=-1) @ v

    return kernel


def keeping(keys):
    """`keys(count)` is the slice of the keys that is used."""

    def kernel(q, k, v):
        kept = keys(k.shape[-2])
        return attend(q, k[..., kept, :], v[..., kept, :])

    return kernel


def losing_the_odd_key(tile):
    return keeping(lambda count: slice(-1 if count > tile and count % tile == 1 else None))


def with_gradient(factor):
    """`factor(position, count)` multiplies the gradient of v, and leaves the output as it is."""

    def kernel(q, k, v):
        count = v.shape[-2]
        share = factor(torch.arange(count)[:, None], count).to(v)
        return attend(q, k, v.detach() + share * (v - v.detach()))

    return kernel


def only_if(condition, kernel):
    return lambda q, k, v: (kernel if condition(q) else attend)(q, k, v)


causal = biased(lambda query, key: torch.where(key > query, -torch.inf, 0))
by_distance = biased(lambda query, key: -0.1 * (query - key).abs())


def top_k_by_index(q, k, v):
    scores = scores_of(q, k)
    best = scores.topk(min(4, k.shape[-2]))
    return torch.full_like(scores, -torch.inf).scatter(-1, best.indices, best.values).softmax(dim=-1) @ v


def top_k_by_threshold(q, k, v):
    scores = scores_of(q, k)
    least = scores.topk(min(4, k.shape[-2])).values[..., -1:]
    return scores.masked_fill(scores < least, -torch.inf).softmax(dim=-1) @ v


def top_queries_by_index(q, k, v):
    active = q.norm(dim=-1).topk(min(6, q.shape[-2])).indices
    is_active = torch.zeros_like(q[..., 0]).scatter(-1, active, 1)[..., None]
    return is_active * attend(q, k, v) + (1 - is_active) * v.mean(dim=-2, keepdim=True)


def nan_at_one_token(q, k, v):
    centred = k - k.mean(dim=-2, keepdim=True)
    return attend(q, centred * k.shape[-2] / (k.shape[-2] - 1), v)


def unshifted_softmax(q, k, v):
    weights = scores_of(q, k).exp()
    return weights / weights.sum(dim=-1, keepdim=True) @ v


def detached_keys(q, k, v):
    return attend(q, k.detach(), v)


def padded(mode):
    def kernel(q, k, v):
        k, v = (F.pad(x, (0, 0, 0, -x.shape[-2] % 16), mode) for x in (k, v))
        return attend(q, k, v)

    return kernel


def tiled(rescales=True, start=-torch.inf):
    """The online softmax of FlashAttention."""

    def kernel(q, k, v):
        largest, total, output = torch.full_like(q[..., :1], start), 0, 0
        for keys, values in zip(k.split(64, dim=-2), v.split(64, dim=-2), strict=True):
            scores = scores_of(q, keys)
            before, largest = largest, torch.maximum(largest, scores.detach().amax(dim=-1, keepdim=True))
            weights, factor = (scores - largest).exp(), (before - largest).exp() if rescales else 1
            total, output = factor * total + weights.sum(dim=-1, keepdim=True), factor * output + weights @ values
        return output / total

    return kernel


def in_blocks(q, k, v):
    return torch.cat([attend(*block) for block in zip(*(x.split(128, dim=-2) for x in (q, k, v)), strict=True)], -2)


def in_precision(dtype, kernel):
    """As a fused kernel does, it refuses float64."""

    def narrowed(q, k, v):
        if q.dtype == torch.float64:
            raise TypeError("float64 is not supported")
        return kernel(q.to(dtype), k.to(dtype), v.to(dtype)).to(q.dtype)

    return narrowed


class Layer(nn.Module):
    """Two heads around `kernel`, or around `in_training` there."""

    def __init__(self, kernel=attend, in_training=None, dim=16):
        super().__init__()
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.kernel, self.in_training = kernel, in_training or kernel

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        kernel = self.in_training if self.training else self.kernel
        return self.out(kernel(q, k, v).transpose(1, 2).flatten(2))


class WrongWeightGradient(Layer):
    def forward(self, x):
        frozen = F.linear(x[:, -1:], self.out.weight.detach())
        return super().forward(x) + torch.cat([F.linear(x[:, :-1], self.out.weight), frozen], dim=1)


def dropping(kernel):
    return lambda q, k, v: F.dropout(kernel(q, k, v), 0.3)


def dropping_by_hand(q, k, v):
    weights = scores_of(q, k).softmax(dim=-1)
    return (weights * (torch.rand_like(weights) > 0.1)) @ v


def max_subtracted(q, k, v):
    scores = scores_of(q, k)
    weights = (scores - scores.max(dim=-1, keepdim=True).values).exp()
    return weights / (weights.sum(dim=-1, keepdim=True) + 1e-6) @ v


def standardised(q, k, v):
    centred = v - v.mean(dim=-2, keepdim=True)
    return attend(q, k, centred * (centred.square().mean(dim=-2, keepdim=True) + 1e-8).rsqrt())


def summed_so_far(layer, x):
    return layer.out(x.cumsum(dim=1))


def uses_order(name):
    """Of the layers in the compatibility table."""
    words = ("rotary", "Informer", "Autoformer", "linformer", "nystrom", "reformer", "auto-correlation", "sampling")
    with_positions = ("BertModel", "T5EncoderModel", "FNetLayer")
    return any(word in name for word in (*words, *with_positions))


ORDER, NOT_FINITE, GRADIENT = "depends on the order", "NaN or infinity", "outputs agree, but the gradient"

# The layer, what its counterexample must contain, and what the message must say.
FAULTY = {
    "causal": (causal, "count=2)", ORDER),
    "causal in training": (Layer(in_training=causal), "count=2, training=True)", ORDER),
    "position bias in training": (Layer(in_training=by_distance), "count=3, training=True)", ORDER),
    "position bias under dropout": (Layer(in_training=dropping(by_distance)), "count=3, training=True)", ORDER),
    "causal without gradients": (only_if(lambda q: not q.requires_grad, causal), "count=2)", ORDER),
    "causal in float32": (only_if(lambda q: q.dtype == torch.float32, causal), "count=2)", ORDER),
    "causal in a batch": (only_if(lambda q: len(q) > 1, causal), "count=2, batch=", ORDER),
    "top-k keys": (top_k_by_index, "ties=", "break ties by position"),
    "top-k keys in a layer": (Layer(top_k_by_index), "ties=", "break ties by position"),
    "top-k queries": (top_queries_by_index, "ties=", "break ties by position"),
    "odd key of 16": (losing_the_odd_key(16), "count=17)", ORDER),
    "odd key of 16 in a layer": (Layer(losing_the_odd_key(16)), "count=17)", ORDER),
    "odd key of 16 in bfloat16": (in_precision(torch.bfloat16, losing_the_odd_key(16)), "count=17)", ORDER),
    "odd key of 48": (losing_the_odd_key(48), "count=49)", ORDER),
    "odd key of 128": (losing_the_odd_key(128), "count=129)", ORDER),
    "last key of a full tile": (keeping(lambda count: slice(None if count % 64 else -1)), "count=64)", ORDER),
    "last key of a tile but one": (keeping(lambda n: slice(-1 if n % 32 == 31 else None)), "count=31)", ORDER),
    "first key": (keeping(lambda count: slice(count > 1, None)), "count=2)", ORDER),
    "keys past 100": (keeping(lambda count: slice(100)), "count=101)", ORDER),
    "keys past 512": (keeping(lambda count: slice(512)), "count=513)", ORDER),
    "keys past 512 in float16": (in_precision(torch.float16, keeping(lambda count: slice(512))), "count=513)", ORDER),
    "keys past 1024": (keeping(lambda count: slice(1024)), "count=1025)", ORDER),
    "bias on one position": (biased(lambda query, key: 0.1 * (key == 40)), "count=41)", ORDER),
    "faint bias": (biased(lambda query, key: 1e-6 * (key == 0).double()), "count=2)", "in float64"),
    "padding repeats the last key": (padded("replicate"), "count=2)", ORDER),
    "tiles not rescaled": (tiled(rescales=False), "count=65)", ORDER),
    "blocks of 128": (in_blocks, "count=129)", ORDER),
    "NaN at one token": (nan_at_one_token, "count=1)", NOT_FINITE),
    "maximum not subtracted": (unshifted_softmax, "scale=", NOT_FINITE),
    "maximum not subtracted in a layer": (Layer(unshifted_softmax), "scale=", NOT_FINITE),
    "maximum starts at zero": (tiled(start=0), "scale=", NOT_FINITE),
    "backward of one token": (with_gradient(lambda at, count: at != 0), "count=2, training=True)", GRADIENT),
    "backward of the last tile": (
        with_gradient(lambda at, count: at < max(count // 32 * 32, 32)),
        "count=33, training=True)",
        GRADIENT,
    ),
    "backward of a weight": (WrongWeightGradient(), "count=2, training=True)", "A weight's gradient"),
}

# One of each kind that shows at a small count, for the quick tests.
QUICK_FAULTS = (
    *("causal in training", "position bias under dropout", "top-k keys", "odd key of 16"),
    *("NaN at one token", "maximum not subtracted", "backward of one token"),
)

# They treat all tokens alike, so only a reference shows them.
EQUIVARIANT_BUT_WRONG = {
    "padding keys not masked": (padded("constant"), "The output for token"),
    "no scaling": (lambda q, k, v: (q @ k.mT).softmax(dim=-1) @ v, "The output for token"),
    "detached keys": (detached_keys, "the gradient of k"),
    "halved gradient": (with_gradient(lambda at, count: 0.5 + 0 * at), "the gradient of v"),
}

CORRECT = {
    "online softmax": tiled(),
    "online softmax in bfloat16": in_precision(torch.bfloat16, tiled()),
    "float16": in_precision(torch.float16, attend),
    "bfloat16 inside float64": lambda q, k, v: tiled()(q.bfloat16(), k.bfloat16(), v.bfloat16()).to(q.dtype),
    "float32 softmax": lambda q, k, v: scores_of(q, k).softmax(dim=-1, dtype=torch.float32).to(v.dtype) @ v,
    "top-k by threshold": top_k_by_threshold,
    "top-k by threshold in a layer": Layer(top_k_by_threshold),
    "standardised across tokens": Layer(standardised),
    "maximum with a gradient": max_subtracted,
    "half-precision module": nn.MultiheadAttention(16, 2).bfloat16(),
    "dropout as a module": nn.TransformerEncoderLayer(16, 2, 16, dropout=0.5),
    "dropout as a function": Layer(in_training=dropping(attend)),
    "dropout by hand": Layer(in_training=dropping_by_hand),
    "spectral norm": nn.Sequential(Layer(), nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16))),
}
