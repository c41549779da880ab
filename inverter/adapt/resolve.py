"""From the text of an `--attention` argument to something that invert() takes."""

import pkgutil
import sys
from importlib import invalidate_caches
from pathlib import Path

from inverter.adapt.blueprint import NAMES, Attention
from inverter.errors import InverterError, cause


def resolve_attention(spec: str) -> Attention:
    """A built-in's name as it is, or the object that "module:factory" names. The current folder is searched too.

    >>> resolve_attention("torch.nn:MultiheadAttention").__name__
    'MultiheadAttention'
    """
    if spec in NAMES:
        return spec
    module, _, attribute = spec.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise InverterError(
            f"attention must be one of {', '.join(NAMES)}, or module:factory, got {spec!r}. "
            "For a function make in the file my_layer.py of the current folder, write my_layer:make."
        )
    # Last, so that a stray file shadows no package; and for good, since a factory may import its neighbours later.
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    invalidate_caches()
    try:
        found = pkgutil.resolve_name(spec)
    except Exception as error:
        raise InverterError(
            f"Can't load {attribute!r} from the module {module!r} ({cause(error)}). Check both names. The module "
            f"must be installed or lie in {folder}, under a name that no installed package has."
        ) from error
    if not callable(found):
        raise InverterError(f"{spec} must be a module, a factory or a kernel function, got {type(found).__name__}.")
    return found
