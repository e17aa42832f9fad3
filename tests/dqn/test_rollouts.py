"""Q(lambda) on fresh rollouts."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import make_agent, sample
from memory_envs import Corridors, Noise
from toy_envs import Mdp

import tabular
from dqn import UserError
from dqn.common.names import name_of
from dqn.run.policy import Policy

ROLLOUTS = {"n_step": 1, "target_rule": "max", "learning_starts": 0, "target_sync.enabled": False}


def one_rollout(make, steps, **settings):
    agent, source = make_agent(make, **ROLLOUTS, **{"rollout.steps": steps, **settings})
    agent.is_pretrained, played = True, []
    for _ in range(steps):
        assert agent.updates_due() == 0
        agent.count(experience := source.collect(agent.act))
        played.append(experience.of_seed(0, agent.q.interface)._asdict())
        played[-1] = {key: np.array(x) for key, x in played[-1].items()}
    return agent, played


def returns_of(agent):
    sampler = getattr(agent.learner.sampler, "sampler", agent.learner.sampler)
    sampler.draw(0)
    batch = sampler.at(torch.arange(sampler.replay.size)[None])
    return batch.returns.view(-1, agent.num_envs).numpy()


@pytest.mark.parametrize(("core", "cut"), [(None, False), (None, True), ("linear", False)])
def test_the_target_is_the_weighted_mean_of_the_n_step_returns(core, cut):
    gamma, decay, length = 0.9, 0.7, 30
    settings = {"gamma": gamma, "rollout.trace_decay": decay, "cut_at_exploration": cut}
    agent, played = one_rollout(Noise, length, num_envs=2, network={"core": core}, **settings)
    policy, found = Policy(agent.q), returns_of(agent)
    for env in range(2):
        steps, state = [{key: x[env] for key, x in step.items()} for step in played], None
        for step in steps:
            only = np.arange(3) == step["action"]
            _, state = policy.step(step["observation"], state, only)
            q = policy.q_values(step["next_observation"], step["info"]["action_mask"], state)
            step["next_value"] = 0 if step["terminated"] else q.max()
            state = None if step["terminated"] or step["truncated"] else state
        for start in range(length):
            rewards, n_step = 0, []
            for n, step in enumerate(steps[start:]):
                if cut and n and step["q"][step["action"]] < step["q"].max():
                    break
                rewards += gamma**n * step["reward"]
                n_step.append(rewards + gamma ** (n + 1) * step["next_value"])
                if step["terminated"] or step["truncated"]:
                    break
            weights = (1 - decay) * decay ** np.arange(len(n_step))
            weights[-1] = decay ** (len(n_step) - 1)
            assert found[start, env] == pytest.approx(weights @ n_step, abs=1e-5)


def doubled(nets, batch):
    return batch._replace(reward=2 * batch.reward)


def test_a_transform_changes_the_rewards_in_a_return_and_a_term_gets_single_steps():
    def twice():
        return gym.wrappers.TransformReward(Noise(), lambda reward: 2 * reward)

    agent, _ = one_rollout(Noise, 10, transforms=[name_of(doubled)], gamma=0.5)
    np.testing.assert_allclose(returns_of(agent), returns_of(one_rollout(twice, 10, gamma=0.5)[0]))
    assert sample(agent).discount.unique().tolist() == [0, 0.5]


def test_watkins_q_lambda_finds_the_exact_values_while_it_acts_at_random(fit):
    moves = np.concatenate([Mdp.P, np.tile([0, 0, 0, 1], (1, 2, 1))])
    mdp = tabular.MDP.from_arrays(P=moves, R=np.concatenate([Mdp.R, [[0, 0]]]))
    exact = tabular.value_iteration(mdp, gamma=0.8).Q[:3]
    settings = {
        **{"steps": 40_960, "num_envs": 32, "batch_size": 256, "steps_per_update": 128},
        **{"gamma": 0.8, "epsilon.end": 1, "lr.start": 2e-2, "eval": {"times": 1, "episodes": 2}},
        "rollout": {"steps": 16, "trace_decay": 0.9},
    }
    watkins, peng = (
        fit(Mdp, agent="pqn", cut_at_exploration=cut, **settings).policy().q_values(np.arange(3))
        for cut in (True, False)
    )
    np.testing.assert_allclose(watkins, exact, rtol=0.04)
    assert (peng < 0.95 * exact).all()  # Uncut, it learns what the random actions earn.


def test_an_epoch_takes_each_step_once_and_updates_wait_for_the_rollout():
    agent, _ = one_rollout(Noise, 6, num_envs=4, batch_size=8, steps_per_update=4)
    assert agent.updates_due() == 6
    first, second = np.reshape([agent.learner.sampler.draw(0) for _ in range(6)], (2, 24)).tolist()
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second


def test_its_recurrent_form_remembers(fit):
    settings = {
        **{"steps": 8192, "num_envs": 16, "rollout.steps": 16, "steps_per_update": 32},
        **{"batch_size": 64, "replay.sequence_length": 16, "eval": {"times": 1, "episodes": 20}},
    }
    run = fit(Corridors, agent="pqn", **settings, **{"network.core": "linear", "lr.start": 1e-2})
    assert run.scores == {0: 1}


def test_a_setting_that_it_would_ignore_is_refused(fit):
    with pytest.raises(UserError, match="needs n_step=1"):
        fit(agent="pqn", n_step=3)
