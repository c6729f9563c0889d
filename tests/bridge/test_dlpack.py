import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import bridge

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_aligned_tensors_share_their_pointer_both_ways(device, dtype):
    tensor = torch.randn(8, 16, device=device).to(dtype)
    array = bridge.to_jax(tensor)
    assert array.unsafe_buffer_pointer() == tensor.data_ptr()
    back = bridge.to_torch(array)
    assert (back.data_ptr(), back.dtype) == (tensor.data_ptr(), dtype)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "view",
    [
        lambda h: h[:, -1],
        lambda h: h.mT,
        lambda h: h.flatten()[3:],
        lambda h: h[:1].expand(4, -1, -1),
        lambda h: h[:0],
        lambda h: h.requires_grad_() * 2,
        lambda h: h > 0,
        lambda h: h.long(),
    ],
)
def test_views_and_gradients_arrive_right(device, view):
    tensor = view(torch.randn(3, 5, 7, device=device))
    np.testing.assert_array_equal(bridge.to_jax(tensor), tensor.detach().cpu().numpy())


def test_nothing_is_silently_narrowed():
    with pytest.raises(TypeError, match="float64"):
        bridge.to_jax(torch.zeros(2, dtype=torch.float64))
    with pytest.raises(TypeError, match="32 bits"):
        bridge.to_jax(torch.tensor([2**40]))
    with jax.enable_x64(True):
        assert bridge.to_jax(torch.zeros(2, dtype=torch.float64)).dtype == jnp.float64


def test_a_copy_is_safe_from_later_writes():
    tensor = torch.zeros(16)
    array = bridge.to_jax(tensor, copy=True)
    tensor += 1
    bridge.to_torch(array, copy=True).add_(1)
    assert not array.any()


def python(code, **env):
    clean = {k: v for k, v in os.environ.items() if k != "XLA_PYTHON_CLIENT_PREALLOCATE"}
    return subprocess.check_output([sys.executable, "-c", code], env=clean | env, text=True).strip()


def test_importing_starts_no_backend():
    code = (
        "import bridge, core_jax, sheaflens; from jax._src import xla_bridge;"
        "print(xla_bridge.backends_are_initialized())"
    )
    assert python(code) == "False"


def test_jax_does_not_preallocate_unless_the_user_asks():
    code = "import os, sheaflens; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    assert python(code) == "false"
    assert python(code, XLA_PYTHON_CLIENT_PREALLOCATE="true") == "true"


@pytest.mark.gpu
def test_a_tensor_on_the_last_gpu_is_shared_there():
    tensor = torch.arange(64.0, device=torch.cuda.device_count() - 1)
    assert bridge.to_torch(bridge.to_jax(tensor)).data_ptr() == tensor.data_ptr()
    assert torch.cuda.current_device() == 0


def test_a_tensor_is_exported_under_its_own_device(monkeypatch):
    """With no second GPU at hand, a tensor only says that it is on one."""
    current, seen = [0], []

    def switch(index):
        current.append(index)
        return current[-2]

    for name in ("_exchange_device", "_maybe_exchange_device"):
        monkeypatch.setattr(torch.cuda, name, switch)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 1)
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda _: seen.append(current[-1]))
    bridge.to_jax(torch.ones(4))
    assert (seen, current[-1]) == ([1], 0)


@pytest.mark.gpu
def test_jax_leaves_the_card_to_torch():
    jnp.ones(8).block_until_ready()
    total = torch.cuda.get_device_properties(0).total_memory
    assert jax.devices()[0].memory_stats()["pool_bytes"] < total / 4


@pytest.mark.gpu
def test_work_still_queued_on_the_gpu_arrives_finished():
    x = torch.ones(4096, 4096, device="cuda")
    for _ in range(10):
        x = x @ x / 4096
    y = bridge.to_jax(x + 1)
    assert (bridge.to_torch(y @ y) == 4 * 4096).all()
