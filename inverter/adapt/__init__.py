"""Any attention layer -> one interface, the `Mixer`.

`blueprint` is the way in. A built-in's name becomes a `Mixer` at once. Any other layer travels through, in order:

1. `factory` turns a module, a factory or a kernel into a way to make more of it, with `copies`. `words` takes
   out a language model's unused word embeddings.
2. `convention` lists the calls that its signature allows, and `adapters` makes each one (batch, tokens, dim).
3. `recognise` tries them with the `probe`, and keeps the one under which tokens influence each other. If none
   does, it tries open `masks`, and then refuses the layer with the `failures` that got furthest.
4. `probe` finds whether it has a residual and an FFN, by cutting its `branches`, and `maps` where its attention maps
   can come from.
5. `guards` examines it at each new token count, and refuses it or runs it under the guards that it needs.

`order` is the one guard outside the layer: the network sorts the variates once, for all blocks. `attributes` finds
what a model file must hold of a layer beside its weights.
"""

from inverter.adapt.blueprint import NAMES, Attention, Blueprint, make_blueprint, resolve_attention, resolve_call
from inverter.adapt.convention import Call
from inverter.adapt.copies import clone
from inverter.adapt.mixer import BuiltIn, Mixer

__all__ = [
    "NAMES",
    "Attention",
    "Blueprint",
    "BuiltIn",
    "Call",
    "Mixer",
    "clone",
    "make_blueprint",
    "resolve_attention",
    "resolve_call",
]
