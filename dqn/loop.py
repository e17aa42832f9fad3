"""The training loop: the only one, for every agent, device and number of seeds."""

from dqn.agent import Agent
from dqn.envs.batch import Envs
from dqn.run.checkpoints import Checkpoints
from dqn.run.monitor import Monitor


def train(agent: Agent, envs: Envs | None, monitor: Monitor, checkpoints: Checkpoints) -> None:
    """Without `envs` the replay is a fixed dataset, and the steps only pace the updates."""
    while agent.steps < agent.config.steps and monitor.any_seed_alive:
        checkpoints.interruptible(monitor.evaluate_if_due)

        if envs is not None:
            actions = agent.act(envs.observation)
            step = envs.step(actions)
            agent.remember(actions, step)
            monitor.episodes.record(step)
        agent.steps += agent.config.num_envs

        for _ in range(agent.updates_due()):
            agent.learn()

        monitor.log_if_due()
        checkpoints.save_if_due()
