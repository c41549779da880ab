"""Running a layer with its residual branches cut off, to see what each of them does alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

SUMS = frozenset({"add", "sub", "lerp", "addcmul", "gru_cell"})
PRODUCTS = ("linear", "matmul", "mm", "einsum", "conv1d", "conv2d")  # as endings, for addmm, bmm and the like


class Route(NamedTuple):
    """How a tensor comes from the layer's input."""

    products: int = 0  # with a matrix, on the shortest way
    steps: int = 0  # on the shortest way
    most_products: int = 0  # on any way
    attentions: int = 0  # products of the input with itself, on any way
    cuts: frozenset[int] = frozenset()  # the branches that were cut off on the way


class Branch(NamedTuple):
    """What was to be added to a residual stream, the stream at that point, and what lay between the two."""

    output: Tensor
    stream: Tensor
    start: int  # the products behind the stream
    products: int
    attends: bool
    cuts: frozenset[int]  # the branches within this one


class BranchCutter(TorchFunctionMode):
    """Follows `tokens` through a layer. Where a branch joins the residual stream, only the stream goes on.

    The stream is the operand that came the shorter way. So no class, name or activation has to be known.
    """

    def __init__(self, tokens: Tensor) -> None:
        super().__init__()
        self.routes = WeakIdKeyDictionary({tokens: Route()})
        self.branches: list[Branch] = []
        self._terms = WeakIdKeyDictionary()  # of a sum of branches, as in a block that runs attention beside its FFN

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        sources = [x for x in _operands(name, args, kwargs) if x in self.routes]
        if not sources:
            return func(*args, **kwargs)
        sources.sort(key=lambda x: self.routes[x][:2])
        is_sum = name.strip("_") in SUMS and _are_two_alike(sources)
        if is_sum and self._is_join(sources[0], sources[1]):
            return self._cut(sources[0], sources[1], out=_written_to(name, args))

        route = _route_through(name, [self.routes[x] for x in sources])
        terms = self._terms_of(*sources) if is_sum else []  # before the call, which may write to one of them
        result = func(*args, **kwargs)
        if is_sum:
            self._terms[result] = terms
        for x in _tensors_in(args[0] if name == "__setitem__" else result):
            self.routes[x] = route
        return result

    def _is_join(self, nearer: Tensor, further: Tensor) -> bool:
        """With as many matrices behind each, two operands may be parts of one branch, of which only one attends."""
        near, far = self.routes[nearer], self.routes[further]
        if near.products < far.products:
            return True
        return near.steps < far.steps and (near.products == 0 or near.attentions == far.attentions)

    def _cut(self, stream: Tensor, branch: Tensor, out: Tensor | None) -> Tensor:
        start, kept, first = self.routes[stream], stream.clone(), len(self.branches)
        for term, end in self._terms_of(branch):
            inner = frozenset(cut for cut in end.cuts - start.cuts if self.branches[cut].start > start.products)
            attends = end.attentions > start.attentions or any(self.branches[cut].attends for cut in inner)
            products = end.most_products - start.most_products
            self.branches.append(Branch(term, kept, start.products, products, attends, inner))
        result = kept.clone() if out is None else out.copy_(kept)
        self.routes[result] = start._replace(cuts=start.cuts.union(range(first, len(self.branches))))
        self._terms.pop(result, None)
        return result

    def _terms_of(self, *operands: Tensor) -> list[tuple[Tensor, Route]]:
        terms: list[tuple[Tensor, Route]] = []
        for x in operands:
            terms += self._terms.get(x) or [(x.clone(), self.routes[x])]
        return terms


def _written_to(operation: str, args: Sequence[Any]) -> Tensor | None:
    is_in_place = operation.endswith("_") and not operation.startswith("_")
    return args[0] if is_in_place else None


def _operands(operation: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterable[Tensor]:
    """The tensors whose values count, as against those that lend only their shape or type."""
    if operation.startswith("new_") or operation.endswith("_like"):
        return []
    if operation == "to" or operation.endswith("_as"):
        return _tensors_in(args[0])
    return _tensors_in([*args, *kwargs.values()])


def _are_two_alike(operands: list[Tensor]) -> bool:
    """Sums of positions are left alone, since the layer goes on to index with them."""
    return len(operands) == 2 and operands[0].shape == operands[1].shape and operands[0].is_floating_point()


def _route_through(operation: str, sources: list[Route]) -> Route:
    """The route to an operation's result from those to its operands, shortest first."""
    is_product = operation.endswith(PRODUCTS)
    attends = "attention" in operation or (is_product and len(sources) > 1)
    products = 2 if operation == "multi_head_attention_forward" else is_product  # it holds its projections, in and out
    return Route(
        products=sources[0].products + products,
        steps=sources[0].steps + 1,
        most_products=max(source.most_products for source in sources) + products,
        attentions=max(source.attentions for source in sources) + attends,
        cuts=frozenset().union(*(source.cuts for source in sources)),
    )


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
