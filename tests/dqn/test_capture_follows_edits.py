"""Whatever Python an edit or a part runs, capturing gives the result of plain PyTorch."""

import random
import warnings

import numpy as np
import pytest
import torch
from helpers import weights

from dqn import losses, optimizers, targets
from dqn.learner import Learner

LATE = 40  # of the run's 90 updates
calls, is_flipped, kept = 0, False, []


def at_update(patch, number, change):
    before = Learner.before_update

    def edited(learner):
        if learner.updates == number:
            change(learner)
        before(learner)

    patch.setattr(Learner, "before_update", edited)


def counter(patch):
    def loss(error):
        global calls
        calls += 1
        return error * error * (1 if calls < LATE else -1)

    patch.setitem(losses.LOSSES, "huber", loss)
    return {"loss": "huber"}


def flag(patch):
    at_update(patch, LATE, lambda _: globals().update(is_flipped=True))
    return {"loss": lambda error: -error * error if is_flipped else error * error}


def annealing_object(patch):
    class Annealed:
        calls = 0

        def __call__(self, error):
            self.calls += 1
            return error.abs() ** (1 + 20 / (20 + self.calls))

    return {"loss": Annealed()}


def branch_on_numpy(patch):
    return {"loss": lambda e: e * e if e.detach().numpy().argmax() % 2 else e.abs()}


def branch_on_a_list(patch):
    return {"loss": lambda e: e * e if e.tolist()[0][0] > e.tolist()[0][1] else e.abs()}


def branch_on_random(patch):
    return {"loss": lambda e: e * e if random.random() < 0.5 else -e.abs()}


def factor_from_random(patch):
    return {"loss": lambda e: e * e * (random.random() - 0.5)}


def branch_on_numpys_random(patch):
    return {"loss": lambda e: e * e if np.random.rand() < 0.5 else -e.abs()}


def gradient_hook(patch):
    at_update(patch, LATE, lambda x: x.networks.online.layers[0].weight.register_hook(torch.neg))


def new_optimizer(patch):
    def replace(learner):
        learner.optimizer = optimizers.RMSProp(learner.networks.weights, eps=1e-2)

    at_update(patch, LATE, replace)


def new_method(patch):
    at_update(patch, LATE, lambda _: patch.setattr(optimizers.Adam, "descend", lambda *_: None))


def frozen_layer(patch):
    at_update(patch, LATE, lambda x: x.networks.online.layers[0].requires_grad_(False))


def diagnostic(patch):
    def loss(error):
        kept.append(error.detach().mean())
        return error * error

    return {"loss": loss}


def rule_that_keeps_actions(patch):
    latest = {}

    def rule(q, action, reward, discount):
        latest["action"] = action
        return targets.max_rule(q, action, reward, discount)

    after = Learner.update

    def update(learner, *arguments):
        metrics = after(learner, *arguments)
        kept.append(latest["action"])
        return metrics

    patch.setattr(Learner, "update", update)
    return {"target_rule": rule}


def forward_hook(patch):
    def halve(learner):
        learner.networks.online.layers[-1].register_forward_hook(lambda _, x, y: y / 2)

    at_update(patch, LATE, halve)


def reads_the_count(patch):
    loss = Learner.loss

    def edited(learner, batch):
        total, metrics = loss(learner, batch)
        return (total if learner.updates < LATE else -total), metrics

    patch.setattr(Learner, "loss", edited)


def array_changed_in_place(patch):
    factor = np.ones(1, np.float32)
    at_update(patch, LATE, lambda _: factor.fill(-1))
    return {"loss": lambda error: error * error * torch.from_numpy(factor)}


def hook_on_the_error(patch):
    at_update(patch, LATE, lambda _: globals().update(is_flipped=True))

    def loss(error):
        error.register_hook(lambda gradient: -gradient if is_flipped else gradient)
        return error * error

    return {"loss": loss}


def own_backward_pass(patch):
    at_update(patch, LATE, lambda _: globals().update(is_flipped=True))

    class Reversible(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return -gradient if is_flipped else gradient

    return {"loss": lambda error: Reversible.apply(error) ** 2}


def backward_hook_on_a_layer(patch):
    def hook(learner):
        learner.networks.online.layers[-1].register_full_backward_hook(lambda _, x, y: (-x[0],))

    at_update(patch, LATE, hook)


EDITS = [
    *(hook_on_the_error, own_backward_pass, backward_hook_on_a_layer),
    *(counter, flag, annealing_object, branch_on_numpy, branch_on_a_list, branch_on_random),
    *(factor_from_random, branch_on_numpys_random, gradient_hook, new_optimizer, new_method),
    *(frozen_layer, diagnostic, rule_that_keeps_actions, forward_hook, reads_the_count),
    array_changed_in_place,
]
STAY_CAPTURED = [
    flag,
    new_optimizer,
    new_method,
    frozen_layer,
    rule_that_keeps_actions,
    forward_hook,
]


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.__name__)
def test_an_edit_gives_what_plain_pytorch_gives(brief, edit):
    def run(edit, capture):
        globals().update(calls=0, is_flipped=False, kept=[])
        with pytest.MonkeyPatch.context() as patch:
            # Random play, so that rounding cannot change the data.
            settings = {"epsilon.schedule": "constant", "cut_at_exploration": False}
            settings |= {"lr.start": 1e-3, "optimizer.eps": 1e-3, **(edit(patch) or {})}
            return weights(brief(capture=capture, **settings).folder), kept

    plain = run(edit, False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        captured = run(edit, True)
    torch.testing.assert_close(captured, plain, rtol=1e-4, atol=1e-5)
    if plain[1]:
        assert len(plain[1]) == 90
    else:
        assert (plain[0] - run(lambda _: None, False)[0]).abs().max() > 1e-3  # The edit matters.
    lines = [str(each.message) for each in caught]
    assert len(lines) <= 2 * (edit not in STAY_CAPTURED), lines  # for the update, and for acting
    assert all("To make it fast" in line for line in lines)
