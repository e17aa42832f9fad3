"""Losses, targets and layers against values worked out on paper."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from dqn import losses, targets
from dqn.networks.heads import Categorical, Head, Quantile
from dqn.networks.layers import NoisyDense
from dqn.tensors import operators
from dqn.tensors.rng import Rng


def one(*values):
    """A batch of one, for one seed."""
    return tensor([[values]], dtype=torch.float32)


def test_squared_and_huber():
    error = tensor([-3.0, 0.5, 2.0])
    assert losses.squared(error).tolist() == [9, 0.25, 4]
    assert losses.huber(error).tolist() == [2.5, 0.125, 1.5]


def backed_up(rule, target_next, online_next=(), target_now=(), **options):
    """The scalar target for action 0, reward 1 and discount 1/2."""
    q = targets.Estimates(one(*target_next), lambda: one(*online_next), lambda: one(*target_now))
    discount = tensor([[0.5]])
    backup = rule(q, tensor([[0]]), tensor([[1.0]]), discount, **options)
    return Head().target(backup.follow(q.target_next), backup.reward, discount).item()


def test_max_and_double_targets():
    assert backed_up(targets.max_rule, (2, 6)) == 4
    assert backed_up(targets.double_rule, (2, 6), online_next=(9, 1)) == 2


@pytest.mark.parametrize(("floor", "log_policy"), [(-9, math.log(1 / 4)), (-1, -1)])
def test_munchausen_target(floor, log_policy):
    # Both policies are (1/4, 3/4), and the soft value of (0, ln 3) is ln(1 + 3).
    q = (0, math.log(3))
    found = backed_up(
        targets.munchausen_rule, q, target_now=q, temperature=1, alpha=0.9, floor=floor
    )
    assert found == pytest.approx(1 + 0.9 * log_policy + 0.5 * math.log(4))


def test_conservative_penalty_leaves_out_masked_actions():
    q = losses.masked(one(0, math.log(3), 50), tensor([[[True, True, False]]]))
    assert losses.conservative_penalty(q, tensor([[0]])).item() == pytest.approx(math.log(4))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0, 1, 2), (0.2, 0.3, 0.5)),  # exactly on the atoms
        ((0.5, 1.25, 2), (0.1, 0.325, 0.575)),
        ((-7, 9, 9), (0.2, 0, 0.8)),  # past the edges
    ],
)
def test_projection(values, expected):
    projected = losses.project(one(*values), one(0.2, 0.3, 0.5), tensor(0.0), tensor(2.0))
    assert projected.flatten().tolist() == pytest.approx(expected)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(reward=st.floats(-1e4, 1e4), discount=st.sampled_from([0, 0.5, 0.99]))
def test_the_default_support_never_clips(reward, discount):
    head = Categorical(1, 11, None)
    head.support.copy_(tensor([[-1.0, 3.0]]))
    logits = torch.linspace(0, 2, 11).view(1, 1, 1, 11)
    expected = reward + discount * head.q_values(logits).item()
    target = head.target(head.bootstrap(logits)[:, :, 0], tensor([[reward]]), tensor([[discount]]))
    assert target.sum().item() == pytest.approx(1)
    assert head.q_values(target.log()[:, :, None]).item() == pytest.approx(
        expected, rel=1e-3, abs=1e-3
    )


def test_the_categorical_loss_and_priority_are_the_kl_divergence():
    head = Categorical(1, 2, (0, 1))
    loss = head.loss(one(0, math.log(3)), one(0.5, 0.5), None, None)
    assert loss.item() == pytest.approx(0.5 * math.log(0.5 / 0.25) + 0.5 * math.log(0.5 / 0.75))
    assert head.priority(loss, None) == loss
    # A perfect fit has no priority, however uncertain the return is.
    assert head.loss(one(0, math.log(3)), one(0.25, 0.75), None, None).abs() < 1e-7
    assert head.loss(one(0, math.log(3)), one(0, 1), None, None) == pytest.approx(-math.log(0.75))


def test_quantile_loss():
    head = Quantile(1, 2)
    # At tau 1/4 the errors are 0.5 and 4; at tau 3/4 they are -1.5 and 2.
    chosen, target = one(0, 2), one(0.5, 4)
    absolute = (0.25 * 0.5 + 0.25 * 4) / 2 + (0.25 * 1.5 + 0.75 * 2) / 2
    huber = (0.25 * 0.125 + 0.25 * 3.5) / 2 + (0.25 * 1.0 + 0.75 * 1.5) / 2
    assert head.loss(chosen, target, torch.abs, None).item() == absolute
    assert head.loss(chosen, target, losses.huber, None).item() == huber


def test_noisy_layer():
    layer, x = NoisyDense(16, 3, Rng([0], "weights")), torch.ones(1, 2, 16)
    assert layer.weight_sigma.unique().tolist() == layer.bias_sigma.unique().tolist() == [0.125]
    plain = x @ layer.weight + layer.bias
    torch.testing.assert_close(layer.train()(x), plain)
    layer.set_noise(Rng([0], "noise"))
    input_noise, output_noise = layer.noise[..., :16], layer.noise[..., 16:]
    weight = layer.weight + 0.125 * input_noise.mT * output_noise
    noisy = x @ weight + layer.bias + 0.125 * output_noise
    assert not torch.allclose(noisy, plain)
    torch.testing.assert_close(layer.eval()(x), noisy)
    layer.set_noise(None)
    torch.testing.assert_close(layer(x), plain)


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_the_kernel_for_large_layers_equals_baddbmm(seeds, dtype, tolerance):
    if dtype is torch.bfloat16 and not operators.has_bfloat16(torch.device("cpu")):
        pytest.skip("this processor has no bfloat16")
    random = np.random.default_rng(0)
    shapes = [(seeds, 65, 300), (seeds, 300, 200), (seeds, 1, 200), (seeds, 65, 200)]
    x, weight, bias, upstream = (
        tensor(random.normal(size=s)).float().requires_grad_() for s in shapes
    )
    assert operators.LARGE < 65 * 300 * 200
    results = []
    for y in (operators.affine(x.to(dtype), weight, bias).float(), torch.baddbmm(bias, x, weight)):
        results.append([y, *torch.autograd.grad(y, [x, weight, bias], upstream)])
    for ours, reference in zip(*results, strict=True):
        assert (ours - reference).abs().max() < tolerance * reference.abs().max()
