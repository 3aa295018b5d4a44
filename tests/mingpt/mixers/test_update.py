"""Each chunked form against its recurrence, in values and gradients."""

import functools

import pytest
import torch
from torch.nn import functional as F

from mingpt.mixers import s4d, scan, update

LENGTH = 45
LOG_GATES = {
    "ordinary": lambda shape: -torch.rand(shape),
    "open": torch.zeros,
    "shut": lambda shape: torch.full(shape, -1e4),
    "mixed": lambda shape: torch.tensor([0, -1e-7, -0.01, -15, -1e3, -1e30])[torch.randint(6, shape)],
}
PRECISIONS = [(torch.float64, 1e-7), (torch.float32, 2e-4)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def results(function, inputs, dtype):
    """The outputs, and the gradients of a fixed random mix of them."""
    wide = {False: dtype, True: dtype.to_complex()}
    inputs = [x if x is None else x.to(wide[x.is_complex()], copy=True).requires_grad_() for x in inputs]
    outputs = [torch.view_as_real(y) if y.is_complex() else y for y in function(*inputs)]
    generator = torch.Generator().manual_seed(1)
    loss = sum((y * torch.randn(y.shape, generator=generator)).sum() for y in outputs)
    return [*outputs, *torch.autograd.grad(loss, [x for x in inputs if x is not None])]


def assert_agree(fast, plain, inputs, dtype, tolerance):
    for found, expected in zip(results(fast, inputs, dtype), results(plain, inputs, torch.float64), strict=True):
        assert (found - expected).abs().max() <= tolerance * max(1, expected.abs().max())


@pytest.mark.parametrize("gates", LOG_GATES)
@pytest.mark.parametrize("rows", [1, 4], ids=["scalar", "vector"])
@pytest.mark.parametrize("erase", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_chunks_equal_the_recurrence(gates, rows, erase, dtype, tolerance):
    q, k, v = torch.randn(3, 2, 3, LENGTH, 4)
    b = torch.tensor([0, 0.3, 1, 2])[torch.randint(4, (2, 3, LENGTH, 1))]
    inputs = [q, F.normalize(k, dim=-1), v[..., :3], LOG_GATES[gates]((2, 3, LENGTH, rows)), b, torch.randn(1, 3, 4, 3)]
    assert_agree(
        lambda q, k, v, log_a, b, S: update.chunked(q, k, v, log_a, b, erase, S, update.LONGEST_VECTOR_CHUNK),
        lambda q, k, v, log_a, b, S: update.recurrence(q, k, v, log_a.exp(), b, erase, S),
        inputs,
        dtype,
        tolerance,
    )


@pytest.mark.parametrize("size", [1, 7, 64])
@pytest.mark.parametrize("erase", [False, True])
def test_chunks_without_gates_equal_the_recurrence(size, erase):
    q, k, v = torch.randn(3, 2, 3, LENGTH, 4)
    fast = functools.partial(update.chunked, log_a=None, b=None, erase=erase, S=None, size=size)
    plain = functools.partial(update.recurrence, a=None, b=None, erase=erase, S=None)
    assert_agree(fast, plain, [q, F.normalize(k, dim=-1), v], torch.float64, 1e-10)


@pytest.mark.parametrize("rows", [1, 4], ids=["scalar", "vector"])
@pytest.mark.parametrize("length", [3, LENGTH])
def test_fewer_queries_read_after_every_third_step(rows, length):
    q, k, v = torch.randn(3, 2, 3, length, 4)
    inputs = [q, F.normalize(k, dim=-1), v, -torch.rand(2, 3, length, rows), 2 * torch.rand(2, 3, length, 1)]

    def every_step(q, k, v, log_a, b):
        o, S = update.recurrence(q, k, v, log_a.exp(), b, True, None)
        return o[:, :, 2::3], S

    def every_third(q, k, v, log_a, b):
        return update.update(q[:, :, 2::3], k, v, None, log_a, b, erase=True)

    assert_agree(every_third, every_step, inputs, torch.float64, 1e-9)


def test_a_long_run_of_reflections_in_one_key_keeps_its_parity():
    key = F.normalize(torch.randn(8), dim=0).expand(1, 1, 641, 8)
    start = torch.randn(1, 1, 8, 2)
    o, _ = update.update(key, key, torch.zeros(1, 1, 641, 2), start, b=torch.full((1, 1, 641, 1), 2.0), erase=True)
    signs = (-1) ** torch.arange(1, 642)[:, None]
    torch.testing.assert_close(o, signs * (key @ start), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("steps", [(0.01, 0.1, 1), (0, 1e-8), (50, 1e4), (0, 0.1, 1e4)], ids=str)
@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_mambas_scan_equals_the_recurrence(steps, negative, dtype, tolerance):
    q, k = torch.randn(2, 2, LENGTH, 3)
    delta = torch.tensor(steps)[torch.randint(len(steps), (2, LENGTH, 5))]
    inputs = [q, k, torch.randn(2, LENGTH, 5), delta, 4 * torch.rand(5, 3), torch.randn(1, 5, 3)]
    assert_agree(
        lambda *given: scan.chunked(*given[:5], negative, given[5], 8),
        lambda *given: scan.stepwise(*given[:5], negative, given[5]),
        inputs,
        dtype,
        tolerance,
    )


@pytest.mark.parametrize("gates", LOG_GATES)
@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_s4ds_chunks_equal_its_recurrence(gates, started, dtype, tolerance):
    z = torch.complex(LOG_GATES[gates]((5, 3)), 3 * torch.randn(5, 3))
    w, C = torch.randn(2, 5, 3, dtype=torch.cfloat)
    s = torch.randn(5, 1, 3, dtype=torch.cfloat) if started else None
    inputs = [torch.randn(5, 2, LENGTH), z, w, C, s]
    assert_agree(functools.partial(s4d.chunked, size=16), s4d.recurrence, inputs, dtype, tolerance)
