"""Measuring how a layer behaves at one token count, and which parts of a block it already has."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from inverter.adapt.adapters import Adapter
from inverter.adapt.branches import Branch, BranchCutter, Route
from inverter.adapt.copies import clone, is_matrix, levelled
from inverter.seeding import SEED, next_draws, seeded

NO_FLOW = 1e-5
# A causal layer may still leak backwards a little, as Performer does through its stabiliser.
ONE_WAY = 0.05
# A sparse layer may pass nothing one way on a given input, so a lack of flow must show on all of these.
TRIES = 12
# A local layer's reach may be a little longer one way. Only a strong flow from afar is taken for a causal mask.
FAR_REACH = 0.2

FAINT = 1e-3
LAST_DIGITS = 4  # in units of rounding


@contextmanager
def probing(device: torch.device) -> Iterator[None]:
    """The same conditions, whichever modes the caller is in."""
    no_autocast = torch.autocast(device.type, enabled=False)
    with torch.inference_mode(False), torch.no_grad(), no_autocast, seeded(device):
        yield


def gap(a: Tensor, b: Tensor) -> float:
    """The largest difference, as a share of the largest value."""
    difference = float((a - b).abs().max())
    largest = float(a.abs().max())
    return difference / (largest or 1)


class Flow(NamedTuple):
    """How far early tokens move late ones and the reverse, and how far any tokens move others."""

    forwards: float
    backwards: float
    strength: float

    @property
    def mixes(self) -> bool:
        return self.strength > NO_FLOW

    @property
    def one_way(self) -> bool:
        weak, strong = sorted((self.forwards, self.backwards))
        return strong > NO_FLOW and weak < ONE_WAY * strong


@dataclass(frozen=True)
class Probe:
    """Experiments on `adapter`, which must be a copy. Use it under `probing`."""

    adapter: Adapter
    count: int
    device: torch.device
    dtype: torch.dtype

    @property
    def rounding(self) -> float:
        """A gap that summing in another order can explain."""
        return torch.finfo(self.dtype).eps ** 0.6

    def tokens(self, windows: int = 1) -> Tensor:
        """A fresh random input, of about unit variance."""
        own = torch.randn(windows, self.count, self.adapter.dim)
        # The part that a window's tokens share doesn't average out over many tokens.
        shared = torch.randn(windows, 1, self.adapter.dim)
        return (0.7 * (own + shared)).to(self.device, self.dtype)

    def random_half(self) -> Tensor:
        """(tokens,): True for half of them."""
        return torch.randperm(self.count).to(self.device) < self.count // 2

    def differs(self, a: Tensor, b: Tensor) -> Tensor:
        """Where two tensors differ by more than their last digits."""
        return (a - b).abs() > LAST_DIGITS * torch.finfo(self.dtype).eps * a.abs().mean()

    def run(self, tokens: Tensor, seed: int = SEED) -> Tensor:
        """The output on a fixed seed, so that two calls differ only by their input."""
        with seeded(self.device, seed):
            output = self.adapter(tokens)
        if not output.isfinite().all():
            raise ValueError("its output is not finite")
        return output

    @cached_property
    def baseline(self) -> tuple[Tensor, Tensor]:
        """An input and its output, which several experiments start from."""
        tokens = self.tokens()
        return tokens, self.run(tokens)

    def flow(self, ends: bool = True) -> Flow:
        """A layer may learn to look one way, and isn't causal for that. A mask holds whatever the weights are."""
        flow = self._flow(ends)
        if not flow.one_way:
            return flow
        unlearned = self.levelled()._flow(ends)
        return unlearned if unlearned.mixes else flow

    def levelled(self) -> "Probe":
        return replace(self, adapter=levelled(self.adapter))

    def _flow(self, ends: bool) -> Flow:
        """Between the two halves of the tokens, and then between the `ends`, where a block-causal layer shows."""
        half = self.count // 2
        halves = self._flow_between(half, half)
        if not halves.mixes:  # perhaps only because it mixes within blocks that the halves don't cut
            return Flow(forwards=0, backwards=0, strength=self._flow_across_random_halves())
        if halves.one_way or not ends or self.count < 8:
            return halves
        quarter = self.count // 4
        far = self._flow_between(quarter, self.count - quarter)
        if far.one_way and far.strength > FAR_REACH * halves.strength:
            return far
        return halves

    def _flow_between(self, first_end: int, last_start: int) -> Flow:
        """Between the tokens before `first_end` and those from `last_start`, averaged until it shows both ways."""
        position = torch.arange(self.count, device=self.device)
        first = position < first_end
        last = position >= last_start
        forwards = backwards = 0.0
        tokens, before = self.baseline
        seed = SEED
        for tries in range(1, TRIES + 1):
            forwards += self._moved(tokens, before, changed=first, watched=last, seed=seed)
            backwards += self._moved(tokens, before, changed=last, watched=first, seed=seed)
            flow = Flow(forwards / tries, backwards / tries, max(forwards, backwards) / tries)
            if flow.mixes and not flow.one_way:
                break
            if self.adapter.training:  # or dropout would close the same path every time
                seed += 1
            tokens = self.tokens()
            before = self.run(tokens, seed)
        return flow

    def _flow_across_random_halves(self) -> float:
        tokens, before = self.baseline
        moves = []
        for _ in range(TRIES):
            changed = self.random_half()
            moves.append(self._moved(tokens, before, changed, watched=~changed))
        return max(moves)

    def _moved(self, tokens: Tensor, before: Tensor, changed: Tensor, watched: Tensor, seed: int = SEED) -> float:
        """How far the `watched` outputs move when the `changed` tokens are drawn anew, as a share of their size."""
        after = self.run(torch.where(changed[:, None], self.tokens(), tokens), seed)
        movement = float((after - before)[:, watched].float().abs().mean())
        size = float(before.float().abs().mean())
        return movement / (size or 1)

    def hides_second_half(self) -> bool:
        """Whether the first half of the tokens draws on none of the rest, as under a mask that splits them."""
        first = torch.arange(self.count, device=self.device) < self.count // 2
        return self._moved(*self.baseline, changed=~first, watched=first) <= NO_FLOW

    def samples(self) -> bool:
        """Whether it draws from a global random generator."""
        tokens = self.tokens()
        with seeded(self.device):
            untouched = next_draws(self.device)
        with seeded(self.device):
            self.adapter(tokens)
            return next_draws(self.device) != untouched

    def drift(self) -> float:
        """The gap between two calls on one input and one seed."""
        tokens, before = self.baseline
        return gap(before, self.run(tokens))

    def leak(self) -> float:
        """How far a window's output moves with its neighbours in the batch; zero if only by rounding."""
        tokens = self.tokens(3)
        among = self.run(tokens)[1]
        others = 3 * self.tokens(3)  # larger, so that they set any maximum taken over the batch
        others[1] = tokens[1]
        # The shapes are the same, and so is the rounding: even a faint leak counts, as training may grow it.
        leak = gap(among, self.run(others)[1])
        if leak > torch.finfo(self.dtype).eps:
            return leak
        if self.adapter.training:  # where dropout falls on a window by its place
            return 0.0
        alone = self.run(tokens[1:2])[0]
        leak = gap(among, alone)
        return leak if leak > self.rounding else 0.0

    def order_error(self) -> float:
        """The gap between shuffling the output and shuffling the input."""
        tokens = self.tokens()
        order = torch.randperm(self.count)
        if torch.equal(order, order.sort().values):  # a shuffle that moves nothing would show nothing
            order = order.flip(0)
        return gap(self.run(tokens)[:, order], self.run(tokens[:, order]))

    def needs_copies(self) -> bool:
        """Whether it writes to its input, or can't take a strided view."""
        tokens = self.tokens(2)
        given = tokens.clone().requires_grad_()
        try:
            with torch.enable_grad():  # autograd refuses a write to a leaf, or to one of several views
                self.adapter(given, copies=False)
        except Exception:
            return True
        return not torch.equal(given, tokens)


class Structure(NamedTuple):
    """What a layer already has of the parts that a block would give it."""

    has_residual: bool
    has_feedforward: bool | None  # None if its steps can't be followed


def find_structure(probe: Probe) -> Structure:
    """A residual is a way past all the mixing. An FFN is one of the branches that leave it and come back."""
    if probe.adapter.convention.is_kernel:
        return Structure(has_residual=False, has_feedforward=False)
    tokens = probe.tokens()
    changed = probe.random_half()
    try:
        output, route, branches = _cut_branches(probe, tokens)
        moved, _, moved_branches = _cut_branches(probe, torch.where(changed[:, None], probe.tokens(), tokens))
    except Exception:  # as in TorchScript, whose steps don't show
        return Structure(has_residual=_lets_through(probe), has_feedforward=None)

    alone = [_takes_tokens_alone(probe, *pair) for pair in zip(branches, moved_branches, strict=False)]
    attends_in_a_branch = any(branch.attends for branch in branches)
    has_feedforward = _has_feedforward(branches, alone, has_attention=attends_in_a_branch or route.attentions > 0)
    is_block = has_feedforward and attends_in_a_branch
    mixes_only_in_branches = bool(branches) and torch.equal(probe.differs(output, moved)[0].any(dim=-1), changed)
    # A way through a matrix is no residual, unless it only changes the width for the blocks within.
    has_skip = mixes_only_in_branches and (route.products == 0 or has_feedforward)
    return Structure(is_block or has_skip or _lets_through(probe), has_feedforward)


def _cut_branches(probe: Probe, tokens: Tensor) -> tuple[Tensor, Route, list[Branch]]:
    with seeded(probe.device), BranchCutter(tokens) as cutter:
        output = probe.adapter(tokens)
    return output, cutter.routes[output], cutter.branches


def _takes_tokens_alone(probe: Probe, before: Branch, after: Branch) -> bool:
    """Whether the branch moves only where the stream does, when some of the tokens change."""
    if before.output.shape != after.output.shape:  # as among a mixture of experts
        return False
    moved, stream_moved = probe.differs(before.output, after.output), probe.differs(before.stream, after.stream)
    # Counted, since the layout is unknown here. One token more would add more than the margin.
    return bool(moved.sum() <= (1 + 1 / probe.count) * stream_moved.sum() < stream_moved.numel())


def _has_feedforward(branches: list[Branch], alone: list[bool], has_attention: bool) -> bool:
    """An FFN has two matrices in a row and takes each token alone. Beside an attention, it need only not attend."""
    mixing = {index for index, is_alone in enumerate(alone) if not is_alone}
    for index, branch in enumerate(branches[: len(alone)]):
        mixes = index in mixing or bool(branch.cuts & mixing)  # its mixing may have been cut out of it
        if branch.products >= 2 and (not mixes or (has_attention and not branch.attends)):
            return True
    return False


def _lets_through(probe: Probe) -> bool:
    """With its matrices all but zero, only a residual lets the input through, however it is written."""
    faded = clone(probe.adapter)
    matrices = [weight for weight in faded.parameters() if is_matrix(weight)]
    if not matrices:
        return False
    for weight in matrices:
        weight.copy_(FAINT * torch.randn_like(weight) * weight.shape[-1] ** -0.5)
    tokens = probe.tokens()
    output = faded(tokens)
    # Without the mean over tokens, since biases add the same to all of them.
    given = (tokens - tokens.mean(dim=1)).flatten().float()
    passed = (output - output.mean(dim=1)).flatten().float()
    alike = F.cosine_similarity(given, passed, dim=0) > 0.6
    strong = passed.norm() > 0.05 * given.norm()
    return bool(alike and strong)
