"""Each figure's claim, on the very numbers that it draws."""

from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

import tabular
from tabular.figures import approximation, control, prediction
from tabular.figures.__main__ import job


def measured(module, name):
    """Also draws it, to see that every panel gets something."""
    numbers = getattr(module, f"measure_{name}")()
    assert all(axes.has_data() for axes in getattr(module, f"draw_{name}")(numbers).axes)
    return numbers


def test_bias_and_variance():
    first, every, td = measured(prediction, "bias_variance").values()

    def bias(estimates):
        return estimates.mean(axis=0) - 9

    def standard_error(estimates):
        return estimates.std(axis=0) / np.sqrt(len(estimates))

    assert (abs(bias(first)) < 3 * standard_error(first)).all()
    assert bias(every)[0] < -10 * standard_error(every)[0]
    assert abs(bias(every)[-1]) < 0.05
    assert ((every - 9) ** 2).mean(axis=0)[-1] < 0.3
    assert (td.var(axis=0) < np.minimum(first.var(axis=0), every.var(axis=0))).all()


def test_example_6_4():
    mc, td, dp = measured(prediction, "batch").values()
    assert mc == pytest.approx([0, 0.75])
    assert td == pytest.approx([0.75, 0.75])
    assert dp == pytest.approx([0.75, 0.75])


def test_aliased_states_mislead_td_and_not_mc():
    V = measured(prediction, "aliasing")
    assert V["MC"][:, -1].mean(axis=0) == pytest.approx([1, 0])
    assert V["TD"][:, -1].mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_middling_n_is_best_and_step_size_1_never_settles():
    numbers = measured(prediction, "step_sizes")
    best = {label: errors.min() for label, errors in numbers["error"].items()}
    assert best["n = 4"] < 0.8 * min(best["n = 1"], best["n = 64"])
    assert set(numbers["middle"]["Step size 1"][-20:]) == {0, 1}
    assert abs(numbers["middle"]["Robbins-Monro"][-20:] - 0.5).max() < 0.05


def test_only_glie_reaches_the_optimum():
    greedy, constant, glie, optimum = measured(control, "exploration").values()
    assert optimum == pytest.approx(0.5420259)
    assert greedy[:, -1].max() < 0.2 * optimum
    assert greedy[:, -1].max() < constant[:, -1].min() <= constant[:, -1].max() < 0.6 * optimum
    assert glie[:, -1].min() > 0.97 * optimum


def test_sarsa_takes_the_safe_path_and_q_learning_the_shortest():
    numbers = measured(control, "cliff")
    sarsa, q_learning = numbers["paths"].values()
    assert sarsa[-1].tolist() == q_learning[-1].tolist() == [3, 11]
    assert len(q_learning) - 1 == 13
    assert sarsa[(sarsa[:, 1] > 0) & (sarsa[:, 1] < 11), 0].max() < 2
    assert (
        numbers["returns"]["SARSA"][-10:].mean()
        > numbers["returns"]["Q-learning"][-10:].mean() + 10
    )


def test_importance_sampling_and_the_blackjack_strategy():
    numbers = measured(control, "blackjack")
    assert numbers["truth"] == pytest.approx(-0.277204, abs=1e-6)
    ordinary, weighted = (((v + 0.277204) ** 2).mean(axis=0) for v in numbers["estimates"].values())
    assert weighted[0] < ordinary[0] / 10
    assert max(ordinary[-1], weighted[-1]) < 0.002
    value = tabular.start_value(tabular.model_of("Blackjack-v1"), 1, numbers["learned"].policy)
    assert value == pytest.approx(-0.043113, abs=2e-4)


def test_double_q_learning_cures_maximization_bias():
    single, double = measured(control, "maximization_bias").values()
    assert single.max() > 0.9
    assert double.max() < 0.5 and double[-1] < 0.08 < single[-1]


def test_bairds_example_diverges_only_with_features_and_off_policy():
    both, on_policy, table = measured(approximation, "baird").values()
    assert both[-1] > 1e6
    assert max(on_policy[-1], table[-1]) < table[0] / 10


def test_the_command_writes_the_picture():
    job(OmegaConf.create({"figure": "batch", "out": "here"}))
    assert Path("here/batch.png").read_bytes().startswith(b"\x89PNG")
