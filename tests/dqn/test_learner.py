"""The update against plain PyTorch, and on devices other than the CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import AGENT_CASES, cartpole, make_agent, mixed, play, sample
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from toy_envs import Cue


def plain_copy(network, seed):
    layers = []
    for dense in network.layers:
        linear = nn.Linear(*dense.weight.shape[1:])
        linear.load_state_dict({"weight": dense.weight[seed].T, "bias": dense.bias[seed, 0]})
        layers += [linear, nn.LayerNorm(linear.out_features, elementwise_affine=False), nn.ReLU()]
    return nn.Sequential(*layers[:-2])


class GravesRMSProp(torch.optim.Optimizer):
    """Equations 38 to 41 of Graves 2013, with no momentum."""

    def __init__(self, parameters, lr, eps):
        super().__init__(parameters, {"lr": lr, "eps": eps})

    def step(self):
        [group] = self.param_groups
        for w in group["params"]:
            n, g = self.state[w].get("moments", (0, 0))
            n, g = self.state[w]["moments"] = 0.95 * n + 0.05 * w.grad**2, 0.95 * g + 0.05 * w.grad
            w.data -= group["lr"] * w.grad / (n - g**2 + group["eps"]).sqrt()


OPTIMIZERS = {
    "adam": ({}, torch.optim.Adam),
    "adamw": ({"weight_decay": 2.0}, partial(torch.optim.AdamW, weight_decay=2.0)),
    "radam": ({}, torch.optim.RAdam),
    "rmsprop": ({}, GravesRMSProp),
    "rmsprop ": (
        {"eps_inside_root": False},
        partial(torch.optim.RMSprop, alpha=0.95, centered=True),
    ),
    "torch.optim:Adamax": ({"betas": [0.5, 0.9]}, partial(torch.optim.Adamax, betas=(0.5, 0.9))),
}


@pytest.mark.parametrize(("rule", "name"), [("max", "adam"), *(("double", x) for x in OPTIMIZERS)])
def test_updates_equal_those_of_textbook_pytorch(rule, name):
    optimizer = {
        "name": name.strip(),
        "kwargs": OPTIMIZERS[name][0],
        "max_grad_norm": 0.5,
        "eps": 1e-4,
    }
    options = {"target_rule": rule, "optimizer": optimizer, "normalize.observations": False}
    agent, source = make_agent(cartpole, num_seeds=2, **options)
    play(agent, source, 30)
    batches = [sample(agent) for _ in range(10)]
    pairs = [
        (plain_copy(agent.q.network, seed), plain_copy(agent.q.network, seed)) for seed in (0, 1)
    ]
    for batch in batches:
        agent.learner.gradient_step(batch, torch.tensor([0.003]))
        agent.learner.optimizer.after_step(np.array([0.003]))

    for seed, (online, target) in enumerate(pairs):
        descent = OPTIMIZERS[name][1](online.parameters(), lr=0.003, eps=1e-4)
        for batch in batches:
            rows, after = torch.arange(128), batch.next_observation[seed]
            with torch.no_grad():
                best = (online if rule == "double" else target)(after).argmax(1)
                y = batch.reward[seed].float() + batch.discount[seed] * target(after)[rows, best]
            descent.zero_grad()
            q = online(batch.observation[seed])[rows, batch.action[seed]]
            nn.functional.mse_loss(q, y).backward()
            nn.utils.clip_grad_norm_(online.parameters(), 0.5)
            descent.step()
        ours = plain_copy(agent.q.network, seed).state_dict()
        torch.testing.assert_close(ours, online.state_dict(), rtol=1e-3, atol=1e-5)


def features(count):
    return lambda: Cue(spaces.Box(0, 9, (count,)), [np.full(count, x, np.float32) for x in (0, 9)])


@pytest.mark.parametrize(
    ("make", "options", "shrunk"),
    [
        (features(17), {}, "layers.0.weight"),
        (features(17), {"network.core": "linear"}, "first.weight"),
        (features(17), {"network.members": 2}, "first.weight"),
        (features(17), {"network.layer_norm": False}, None),
        (features(17), {"network.hidden": []}, None),
        (features(17), {"optimizer.name": "torch.optim:SGD"}, None),
        (features(16), {}, None),
        (lambda: Cue(spaces.Discrete(40), [0, 9]), {}, None),
        (mixed, {}, None),
    ],
)
def test_the_lasso_is_for_a_normalised_layer_that_reads_many_features(make, options, shrunk):
    agent, _ = make_agent(make, num_seeds=2, **options)
    network = agent.q.network
    expected = {name: x.detach().clone() for name, x in network.named_parameters()}
    if shrunk:
        pairs = zip(expected[shrunk], (0.02, 0.1), strict=True)
        expected[shrunk] = torch.stack([nn.functional.softshrink(*pair) for pair in pairs])
    agent.learner.optimizer.step(torch.tensor([1.0, 5.0]))  # The gradient is 0.
    torch.testing.assert_close(dict(network.named_parameters()), expected)


@pytest.mark.parametrize(("side", "rate"), [(0, 5e-3), (20, 2e-3), (21, 5e-4)])
def test_the_learning_rate_suits_the_size_of_the_image(side, rate):
    shape = (10, side, 3) if side else (4,)
    cues = [np.full(shape, value, np.uint8) for value in (0, 9)]
    agent, _ = make_agent(lambda: Cue(spaces.Box(0, 255, shape, np.uint8), cues))
    assert agent.lr() == [rate]


class OneDevice(TorchDispatchMode):
    """`meta` refuses host waits by itself, but lets some operators mix devices."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [x for x in torch.utils._pytree.tree_leaves(args) if isinstance(x, torch.Tensor)]
        if operator is not torch.ops.aten.copy_.default:
            assert len({x.device for x in tensors if x.dim()}) <= 1, operator
        if operator is torch.ops.aten._fused_adam_.tensor_lr:  # It has no form for `meta`.
            assert kwargs["lr"].is_meta
            return None
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", AGENT_CASES)
def test_learning_neither_mixes_devices_nor_waits_for_the_host(case):
    make, options = AGENT_CASES[case]
    agent, source = make_agent(make, "meta", num_seeds=2, **options)
    with OneDevice():
        play(agent, source, 30)
        for _ in range(2):
            agent.update()
    assert agent.metrics["loss"].device.type == "meta"
    with pytest.raises((RuntimeError, NotImplementedError)):
        agent.metrics["loss"].sum().item()
