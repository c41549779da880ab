"""The one interface that every attention is brought to."""

from torch import Tensor, nn


class Mixer(nn.Module):
    """Lets tokens draw on each other: (batch, tokens, dim) -> (batch, tokens, dim)."""

    def weights(self, tokens: Tensor, rows: slice) -> Tensor:
        """(batch, rows, tokens): how much each token in `rows` draws on every token, averaged over heads."""
        raise NotImplementedError
