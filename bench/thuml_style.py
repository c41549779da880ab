"""Layers written in the calling conventions of the THUML model family, which is not a package.

Kernels take (batch, tokens, heads, head size) and a mask, and return a pair.
"""

import math

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

Pair = tuple[Tensor, Tensor | None]


class FullAttention(nn.Module):
    """Causal unless told otherwise."""

    def __init__(self, mask_flag: bool = True) -> None:
        super().__init__()
        self.mask_flag = mask_flag

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None) -> Pair:
        q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
        return F.scaled_dot_product_attention(q, k, v, attn_mask, is_causal=self.mask_flag).transpose(1, 2), None


class SampledAttention(nn.Module):
    """Ranks the queries on keys drawn at random, in eval too, and returns heads before tokens."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None) -> Pair:
        q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
        tokens = q.shape[2]
        few = min(tokens, 5 * math.ceil(math.log(tokens + 1)))
        scores = q @ k[:, :, torch.randint(tokens, (few,))].mT
        active = (scores.amax(dim=-1) - scores.mean(dim=-1)).topk(few).indices[..., None].expand(-1, -1, -1, q.shape[3])
        attended = F.scaled_dot_product_attention(q.gather(2, active), k, v)
        return v.mean(dim=2, keepdim=True).expand_as(v).scatter(2, active, attended), None


class AutoCorrelation(nn.Module):
    """Blends the values at the best few delays. In training, the whole batch votes on the delays."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None) -> Pair:
        tokens = queries.shape[1]
        spectrum = torch.fft.rfft(queries.float(), dim=1) * torch.fft.rfft(keys.float(), dim=1).conj()
        fit = torch.fft.irfft(spectrum, n=tokens, dim=1).mean(dim=(2, 3))
        votes = fit.mean(dim=0).expand_as(fit) if self.training else fit
        delays = votes.topk(min(tokens, 4)).indices
        sources = (torch.arange(tokens, device=delays.device) + delays[..., None]) % tokens
        delayed = values[torch.arange(len(values))[:, None, None], sources]
        shares = fit.gather(1, delays).softmax(dim=1).to(values.dtype)
        return einsum(shares, delayed, "batch delay, batch delay token head size -> batch token head size"), None


class AttentionLayer(nn.Module):
    def __init__(self, attention: nn.Module, d_model: int, n_heads: int) -> None:
        super().__init__()
        self.attention = attention
        self.n_heads = n_heads
        self.projections = nn.ModuleList(nn.Linear(d_model, d_model) for _ in "qkv")
        self.out = nn.Linear(d_model, d_model)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, attn_mask: Tensor | None) -> Pair:
        projected = (project(x) for project, x in zip(self.projections, (queries, keys, values), strict=True))
        split = (rearrange(x, "batch token (head size) -> batch token head size", head=self.n_heads) for x in projected)
        output, weights = self.attention(*split, attn_mask)
        return self.out(output.flatten(2)), weights
