"""The training loop: the only one, for every agent, device and number of seeds."""

from collections.abc import Sequence
from typing import Any

from dqn.agent import Agent
from dqn.callbacks import Training
from dqn.replay.sources import Source


def train(agent: Agent, source: Source, callbacks: Sequence[Any] | Training = ()) -> None:
    run = callbacks if isinstance(callbacks, Training) else Training(agent, source, callbacks)
    run.notify("on_start")
    while agent.steps < agent.total_steps and not run.stopped:
        step = source.collect(agent.act)  # A dataset collects nothing.
        agent.count(step)
        run.stepped(step)

        for _ in range(agent.updates_due()):
            metrics = agent.update()
            run.notify("on_update", metrics)

        run.notify("after_updates")
    run.notify("on_end")
