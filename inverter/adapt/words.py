"""A language model that is given `inputs_embeds` has no use for its word embeddings, which may be most of its size."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from inverter.adapt.convention import Call, Convention, propose
from inverter.adapt.copies import parts_of
from inverter.adapt.factory import Make
from inverter.adapt.probe import probing

COUNT = 13


class NoWords(nn.Module):
    """Stands where a table of words stood, and gives zeros for whatever padding is still looked up."""

    weight: Tensor

    def __init__(self, table: nn.Embedding) -> None:
        super().__init__()
        self.embedding_dim = table.embedding_dim
        self.register_buffer("weight", table.weight.new_zeros(1, table.embedding_dim), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.weight.new_zeros(*ids.shape, self.embedding_dim)


def drop_unused_words(make: Make, call: Call | None) -> tuple[Make, Callable[..., Any]]:
    """A maker that leaves out the table of words if the output is the same without it, and a layer that it made."""
    layer = make()
    if not hasattr(layer, "get_input_embeddings"):
        return make, layer
    convention = propose(layer, call)[0]
    if convention.keyword is None and call is None:  # it is somebody's own adapter, and stays as they built it
        return make, layer
    with suppress(Exception):  # the table then stays, and recognition says what is wrong
        before = _output(layer, convention)
        if torch.equal(before, _output(_without_words(layer), convention)):
            return lambda: _without_words(make()), layer
    return make, make()


def _without_words(layer: Any) -> Any:
    """`layer` itself, less its table of words and every table that is tied to it."""
    words = layer.get_input_embeddings().weight
    for part in parts_of(layer):
        for name, child in list(part.named_children()):
            if isinstance(child, nn.Embedding) and child.weight is words:
                setattr(part, name, NoWords(child))
    return layer


def _output(layer: Any, convention: Convention) -> Tensor:
    """For the same input each time."""
    words = layer.get_input_embeddings().weight
    with probing(words.device):
        tokens = torch.randn(1, COUNT, words.shape[1]).to(words)
        return convention.call(layer.eval(), [tokens])[0]
