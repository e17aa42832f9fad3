"""Examples from Sutton and Barto. Importing this module registers them with Gymnasium."""

import gymnasium as gym

from dqn.common.errors import require_range
from tabular.mdp import MDP
from tabular.problems.envs import Layout, MDPEnv
from tabular.problems.grids import gridworld

LEFT, RIGHT = 0, 1


def random_walk(n_states: int = 5, left_reward: float = 0.0) -> MDPEnv:
    """Example 6.2: a row of states between two ends, of which the right one pays 1.

    States 0 and n_states + 1 are the ends. Example 7.1 has 19 states and a left reward of -1.
    """
    require_range("n_states", n_states, 1)
    ends = {0: left_reward, n_states + 1: 1.0}
    outcomes = [(end, action, 1.0, end, 0.0, True) for end in ends for action in (LEFT, RIGHT)]
    for state in range(1, n_states + 1):
        for action, after in ((LEFT, state - 1), (RIGHT, state + 1)):
            outcomes.append((state, action, 1.0, after, ends.get(after, 0.0), after in ends))
    mdp = MDP.from_outcomes(n_states + 2, 2, outcomes, start=(n_states + 1) // 2)
    return MDPEnv(mdp, Layout(("H" + "." * n_states + "G",), "←→"), gamma=1.0)


def windy_gridworld() -> MDPEnv:
    """Example 6.5. The shortest path takes 15 steps."""
    rows = ["." * 10] * 3 + ["S......G.."] + ["." * 10] * 3
    return gridworld("\n".join(rows), wind=(0, 0, 0, 1, 1, 1, 2, 2, 1, 0), gamma=1.0)


def maximization_bias(n_actions: int = 10) -> MDPEnv:
    """Example 6.7. From A (0), right ends with 0 and left leads to B (1), where every action ends
    with a reward drawn from N(-0.1, 1). So left is a mistake, though some action in B looks good.
    """
    require_range("n_actions", n_actions, 2)
    a, b, end = range(3)
    outcomes: list[tuple] = [(a, LEFT, 1.0, b, 0.0, False), (a, RIGHT, 1.0, end, 0.0, True)]
    for action in range(n_actions):
        outcomes += [(b, action, 1.0, end, -0.1, True, 1.0), (end, action, 1.0, end, 0.0, True)]
    return MDPEnv(MDP.from_outcomes(3, n_actions, outcomes, start=a), gamma=1.0)


gym.register("RandomWalk-v0", f"{__name__}:random_walk")
gym.register("WindyGridworld-v0", f"{__name__}:windy_gridworld")
gym.register("MaximizationBias-v0", f"{__name__}:maximization_bias")
