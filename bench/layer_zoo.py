"""Third-party layers as factories `make(dim, heads)`, for the compatibility table and the tests."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch.nn.functional as F
from torch import nn

from bench import thuml_style

MOST_TOKENS = 512


@dataclass(frozen=True)
class Entry:
    """`build` gets the imported module, since the packages are optional and slow to import."""

    module: str
    build: Callable[[Any, int, int], Callable[..., Any]]

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def make(self, dim: int, heads: int) -> Callable[..., Any]:
        return self.build(import_module(self.module), dim, heads)


def _transformers(family: str, layer: str, config: str, **options: Any) -> Entry:
    """A class of Hugging Face's, one block deep if it is a stack."""

    def build(module: Any, dim: int, heads: int) -> nn.Module:
        sizes = {"hidden_size": dim, "num_attention_heads": heads, "intermediate_size": dim, "num_hidden_layers": 1}
        return getattr(module, layer)(getattr(module, config)(**sizes, **options))

    return Entry(f"transformers.models.{family}.modeling_{family}", build)


def _bert(layer: str) -> Entry:
    return _transformers("bert", layer, "BertConfig", attention_probs_dropout_prob=0.0, attn_implementation="sdpa")


def _t5_encoder(t5: Any, dim: int, heads: int) -> nn.Module:
    config = t5.T5Config(d_model=dim, num_heads=heads, d_kv=dim // heads, d_ff=dim, num_layers=1, dropout_rate=0.0)
    return t5.T5EncoderModel(config)


def _encoder_layer(torch_nn: Any, dim: int, heads: int) -> nn.Module:
    return torch_nn.TransformerEncoderLayer(dim, heads, dim_feedforward=dim, dropout=0.0)


def _x_encoder(**options: Any) -> Entry:
    def build(x: Any, dim: int, heads: int) -> nn.Module:
        return x.Encoder(dim=dim, depth=1, heads=heads, attn_dim_head=dim // heads, ff_mult=1, verbose=False, **options)

    return Entry("x_transformers", build)


def _lsh(reformer: Any, dim: int, heads: int) -> nn.Module:
    # The bare layer takes only multiples of twice the bucket size.
    return reformer.Autopadder(reformer.LSHSelfAttention(dim, heads, bucket_size=16, n_hashes=2))


def _thuml(kernel: Callable[[], nn.Module]) -> Entry:
    return Entry("torch", lambda _, dim, heads: thuml_style.AttentionLayer(kernel(), dim, heads))


ZOO = {
    "torch MultiheadAttention": Entry("torch.nn", lambda m, dim, heads: m.MultiheadAttention(dim, heads)),
    "torch TransformerEncoderLayer": Entry("torch.nn", _encoder_layer),
    "torch TransformerEncoder": Entry(
        "torch.nn",
        lambda m, dim, heads: m.TransformerEncoder(_encoder_layer(m, dim, heads), 2, enable_nested_tensor=False),
    ),
    "torch scaled_dot_product_attention": Entry("torch", lambda *_: F.scaled_dot_product_attention),
    "x-transformers Attention": Entry(
        "x_transformers", lambda m, dim, heads: m.Attention(dim, heads=heads, dim_head=dim // heads, flash=True)
    ),
    "x-transformers Encoder": _x_encoder(),
    "x-transformers Encoder, rotary": _x_encoder(rotary_pos_emb=True),
    "transformers BertSelfAttention": _bert("BertSelfAttention"),
    "transformers BertAttention": _bert("BertAttention"),
    "transformers BertLayer": _bert("BertLayer"),
    "transformers BertModel": _bert("BertModel"),
    "transformers ModernBertModel": _transformers("modernbert", "ModernBertModel", "ModernBertConfig"),
    "transformers T5EncoderModel": Entry("transformers.models.t5.modeling_t5", _t5_encoder),
    "transformers CLIPEncoder": _transformers("clip", "CLIPEncoder", "CLIPVisionConfig", attn_implementation="sdpa"),
    "transformers DebertaV2Layer": _transformers(
        "deberta_v2", "DebertaV2Layer", "DebertaV2Config", attention_probs_dropout_prob=0.0
    ),
    "transformers FNetLayer": _transformers("fnet", "FNetLayer", "FNetConfig"),
    "transformers InformerProbSparseAttention": Entry(
        "transformers.models.informer.modeling_informer",
        lambda m, dim, heads: m.InformerProbSparseAttention(dim, heads),
    ),
    "transformers AutoformerAttention": Entry(
        "transformers.models.autoformer.modeling_autoformer", lambda m, dim, heads: m.AutoformerAttention(dim, heads)
    ),
    "performer-pytorch SelfAttention": Entry(
        "performer_pytorch", lambda m, dim, heads: m.SelfAttention(dim, heads=heads, dim_head=dim // heads)
    ),
    "linformer LinformerSelfAttention": Entry(
        "linformer", lambda m, dim, heads: m.LinformerSelfAttention(dim, MOST_TOKENS, k=32, heads=heads)
    ),
    "nystrom-attention NystromAttention": Entry(
        "nystrom_attention", lambda m, dim, heads: m.NystromAttention(dim, dim // heads, heads, num_landmarks=32)
    ),
    "reformer-pytorch LSHSelfAttention": Entry("reformer_pytorch", _lsh),
    "linear-attention-transformer SelfAttention": Entry(
        "linear_attention_transformer.linear_attention_transformer", lambda m, dim, heads: m.SelfAttention(dim, heads)
    ),
    "THUML-style full layer": _thuml(lambda: thuml_style.FullAttention(mask_flag=False)),
    "THUML-style auto-correlation layer": _thuml(thuml_style.AutoCorrelation),
    "THUML-style full kernel": Entry("torch", lambda *_: thuml_style.FullAttention(mask_flag=False)),
    "THUML-style sampling kernel": Entry("torch", lambda *_: thuml_style.SampledAttention()),
}
