import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from inverter import invert
from inverter.adapt.mixer import BuiltIn, ProjectedKernel
from inverter.testing import Case, assert_equivariant
from inverter_variants import ATTENTIONS, flow_attention, latent_attention, probsparse_attention
from inverter_variants.probsparse import directions


def literal_softmax(q, k, v):
    rows = []
    for query in q:
        weights = [torch.exp(query @ key / math.sqrt(len(query))) for key in k]
        rows.append(sum(weight * value for weight, value in zip(weights, v, strict=True)) / sum(weights))
    return torch.stack(rows)


def literal_probsparse(q, k, v):
    count = 5 * max(math.ceil(math.log(len(k))), 1)
    sample = [max(k, key=lambda key: key @ direction) for direction in directions(count, k)]
    scores = [[query @ key for key in sample] for query in q]
    sparsity = [max(row) - sum(row) / len(k) for row in scores]
    active = sorted(range(len(q)), key=lambda i: -sparsity[i])[:count]
    return torch.stack([literal_softmax(q[[i]], k, v)[0] if i in active else v.mean(dim=0) for i in range(len(q))])


def literal_flow(q, k, v):
    q, k, tokens = q.sigmoid(), k.sigmoid(), range(len(q))
    incoming = [q[i] @ sum(k) + 1e-6 for i in tokens]
    outgoing = [k[j] @ sum(q) + 1e-6 for j in tokens]
    conserved_in = [q[i] @ sum(k[j] / outgoing[j] for j in tokens) for i in tokens]
    conserved_out = [k[j] @ sum(q[i] / incoming[i] for i in tokens) for j in tokens]
    competition = len(q) * torch.stack(conserved_out).softmax(dim=0)
    summed = sum(torch.outer(k[j], competition[j] * v[j]) for j in tokens)
    return torch.stack([conserved_in[i].sigmoid() / incoming[i] * (q[i] @ summed) for i in tokens])


def literal_latent(q, k, v):
    features = range(q.shape[1])
    summaries = [sum(k[j, f].exp() * v[j] for j in range(len(k))) / k[:, f].exp().sum() for f in features]
    return torch.stack([sum(query[f].exp() * summaries[f] for f in features) / query.exp().sum() for query in q])


LITERAL = dict.fromkeys(ATTENTIONS, literal_softmax)
LITERAL |= {"probsparse": literal_probsparse, "flow": literal_flow, "latent": literal_latent}


@pytest.mark.parametrize("tokens", [1, 2, 15, 16, 33])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_outputs_and_gradients_match_the_literal_formula(name, tokens):
    qkv = Case(tokens, batch=2).qkv(heads=2, size=4).double().requires_grad_()
    got = ATTENTIONS[name].kernel(*qkv)[1, 0]
    expected = LITERAL[name](*qkv[:, 1, 0])
    torch.testing.assert_close(got, expected)
    direction = torch.randn_like(got)
    torch.testing.assert_close(*(torch.autograd.grad(output, qkv, direction)[0] for output in (got, expected)))


@pytest.mark.parametrize("counts", [[33], pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_it_is_equivariant_and_an_exact_one_matches_the_textbook(name, counts):
    reference = "naive" if name in ("full", "xformers") else None
    assert_equivariant(name, reference=reference, dim=16, heads=2, counts=counts, examples=3 if counts else 200)


@pytest.mark.parametrize("tokens", [1, 7, 60])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_the_weights_times_the_values_give_the_output(name, tokens):
    q, k, v = Case(tokens, batch=2).qkv(heads=3, size=8).double()
    variant = ATTENTIONS[name]
    weights = torch.cat([variant.weights(q, k, slice(row, row + 5)) for row in range(0, tokens, 5)], dim=-2)
    torch.testing.assert_close(weights @ v, variant.kernel(q, k, v))


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, torch.Tensor):
                self.elements = max(self.elements, tensor.numel())
        return result


@pytest.mark.parametrize("name", ATTENTIONS)
def test_only_naive_builds_the_square_matrix_in_training(name):
    model = invert(name, lookback=8, horizon=4, dim=16, heads=2).train()
    with LargestTensor() as largest:
        model(torch.randn(1, 8, 600)).sum().backward()
    assert (largest.elements >= 600**2) == (name == "naive")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_flow_stays_finite_and_close_in_half_precision_at_many_tokens(dtype):
    qkv = torch.randn(3, 1, 1, 100_000, 16) + 1
    with torch.autocast("cpu", dtype):
        got = flow_attention(*qkv.to(dtype))
    assert got.dtype == dtype
    torch.testing.assert_close(got.float(), flow_attention(*qkv), atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_latent_stays_finite_and_close_in_half_precision_at_131072_variates(dtype, tolerance):
    qkv = 3 * torch.randn(3, 1, 1, 131_072, 4) + 1
    got = latent_attention(*qkv.to(dtype))
    assert got.dtype == dtype
    torch.testing.assert_close(got.float(), latent_attention(*qkv), atol=tolerance, rtol=tolerance)

    layer, tokens = BuiltIn(ATTENTIONS["latent"], 4, 1), qkv[0, 0]
    with torch.autocast("cpu", dtype):
        got = layer(tokens)
    torch.testing.assert_close(got.float(), layer(tokens), atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(layer.to(dtype)(tokens.to(dtype)), got, atol=tolerance, rtol=tolerance)


def test_latent_folded_into_its_projections_has_the_kernels_outputs_and_gradients():
    layer, tokens = BuiltIn(ATTENTIONS["latent"], 6, 2).double(), torch.randn(3, 20, 6, dtype=torch.float64)
    inputs, direction = [tokens.requires_grad_(), *layer.parameters()], torch.randn_like(tokens)
    with LargestTensor() as largest:
        folded = layer(tokens)
    assert largest.elements == tokens.numel()  # q, k and v together would be three times that
    plain = ProjectedKernel.forward(layer, tokens)
    torch.testing.assert_close(
        *((output, *torch.autograd.grad(output, inputs, direction)) for output in (folded, plain))
    )


def test_a_hook_on_a_projection_is_not_folded_away():
    layer = BuiltIn(ATTENTIONS["latent"], 6, 2)
    layer.to_out.register_forward_hook(lambda module, inputs, output: 0 * output)
    assert not layer(torch.randn(1, 20, 6)).any()


def test_probsparse_gives_equal_queries_equal_outputs_across_the_cut():
    q, k, v = torch.randn(3, 1, 1, 100, 8)
    q[..., :60, :] = 4 * q[..., :1, :]  # more copies of the least uniform query than there are places
    output = probsparse_attention(q, k, v)[0, 0]
    torch.testing.assert_close(output[:60], output[:1].expand(60, -1))
