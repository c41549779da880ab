import sys

import pytest
import torch

from inverter_variants import full_attention, xformers_attention
from inverter_variants.memory_efficient import call_xformers
from tests.devices.stand_in import standing_in


@pytest.fixture
def ops():
    return pytest.importorskip("xformers.ops")


def on_cuda(qkv):
    with standing_in("cuda"):
        return xformers_attention(*qkv.cuda()).cpu()


def no_kernel(*args, **kwargs):
    raise NotImplementedError("No operator found")


@pytest.mark.parametrize(("batch", "size"), [(2, 8), (2, 5), (30_000, 8)])
def test_our_call_passes_xformers_own_input_validation(ops, monkeypatch, batch, size):
    def validated(q, k, v, scale):
        ops.fmha.Inputs(query=q, key=k, value=v, scale=scale).validate_inputs()
        assert q.shape[1:] == (2, 3, 8)
        assert 3 * len(q) <= 65_535
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale).transpose(1, 2)

    qkv = torch.randn(3, batch, 3, 2, size)
    monkeypatch.setattr(ops, "memory_efficient_attention", validated)
    torch.testing.assert_close(on_cuda(qkv), full_attention(*qkv))


def test_the_real_function_gets_as_far_as_choosing_a_kernel(ops):
    with pytest.raises(NotImplementedError, match="device=cpu"):
        call_xformers(*torch.randn(3, 2, 3, 11, 8))


def test_without_xformers_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xformers.ops", None)
    with pytest.raises(ImportError, match=r"\[xformers\]"):
        on_cuda(torch.randn(3, 1, 1, 4, 8))


def test_a_missing_cuda_runtime_is_named_with_its_package(ops, monkeypatch):
    failure = RuntimeError("xFormers can't load C++/CUDA extensions")
    failure.__cause__ = OSError("libcudart.so.12: cannot open shared object file")
    monkeypatch.setattr("xformers._cpp_lib._cpp_library_load_exception", failure)
    monkeypatch.setattr(ops, "memory_efficient_attention", no_kernel)
    with pytest.raises(ImportError, match=r"libcudart.so.12.*pip install nvidia-cuda-runtime-cu12"):
        on_cuda(torch.randn(3, 1, 1, 4, 8))


def test_a_gpu_without_a_kernel_gets_the_same_function_and_a_warning(ops, monkeypatch):
    monkeypatch.setattr("xformers._cpp_lib._cpp_library_load_exception", None)
    monkeypatch.setattr(ops, "memory_efficient_attention", no_kernel)
    qkv = torch.randn(3, 1, 1, 4, 8)
    with pytest.warns(UserWarning, match="no kernel for torch.float32"):
        torch.testing.assert_close(on_cuda(qkv), full_attention(*qkv))
