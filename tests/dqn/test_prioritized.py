from functools import partial

import numpy as np
import pytest
import torch
from helpers import make_agent, play, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Counter

from dqn.replay.sum_tree import SumTree

CPU = torch.device("cpu")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(capacity=st.integers(1, 3000), seed=st.integers(0, 99))
def test_the_tree_finds_what_a_running_sum_does(capacity, seed):
    random = np.random.default_rng(seed)
    tree, naive = SumTree(2, capacity, CPU), np.zeros((2, capacity))
    for _ in range(3):
        index = np.array([random.permutation(capacity)[:50] for _ in range(2)])
        mass = random.exponential(size=index.shape)
        tree.set(torch.from_numpy(index), torch.from_numpy(mass))
        np.put_along_axis(naive, index, mass, axis=1)
    fractions = random.random((2, 100))
    found = tree.find(torch.from_numpy(fractions))
    for row in range(2):
        sums = naive[row].cumsum()
        assert found[row].tolist() == sums.searchsorted(fractions[row] * sums[-1], "right").tolist()


def test_ten_million_updates_leave_no_drift_and_no_empty_slot_is_drawn():
    tree, generator = SumTree(1, 5000, CPU), torch.Generator().manual_seed(0)
    index = torch.arange(4001)[None]
    for _ in range(2500):
        exponents = torch.rand(1, 4001, generator=generator, dtype=torch.float64)
        tree.set(index, 10 ** (16 * exponents - 8))
    tree.set(index, torch.full((1, 4001), 1e-8, dtype=torch.float64))
    fractions = torch.tensor([[0, 0.25, 0.5, 1 - 1e-16, 1]], dtype=torch.float64)
    assert tree.find(fractions).tolist() == [[0, 1000, 2000, 4000, 4000]]


def test_sampling_and_weights_follow_the_priorities_with_alpha_applied_once():
    replay = {"sampler": "prioritized", "alpha": 0.5, "beta": 0.5}
    agent, source = make_agent(
        partial(Counter, [1] * 9), num_envs=1, batch_size=1000, replay=replay
    )
    play(agent, source, 3)
    batch = sample(agent)
    seen = batch.observation[..., 0].long()
    agent.learner.sampler.reprioritize(batch.index, torch.tensor([1.0, 4.0, 16.0])[seen])
    play(agent, source, 1)  # The new step takes the highest priority, 16.
    masses = np.array([1, 2, 4, 4])
    for progress, beta in ((0, 0.5), (1, 1.0)):
        batch = sample(agent, progress)
        seen = batch.observation.flatten().long().numpy()
        assert np.bincount(seen) / 1000 == pytest.approx(masses / 11, abs=0.002)
        assert batch.weight[0].numpy() == pytest.approx(masses[seen] ** -beta, rel=1e-4)
