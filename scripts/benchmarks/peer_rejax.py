"""rejax's plain DQN on its own CartPole. Takes a job as JSON, and prints its figures as JSON."""

import json
import sys
import time

import jax
from flax import linen
from rejax import DQN
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy


def main(
    hidden: list[int],
    batch_size: int,
    num_envs: int,
    num_seeds: int,
    seed: int,
    steps: int,
    **settings: float,
) -> dict[str, float]:
    network = EpsilonGreedyPolicy(DiscreteQNetwork)
    algorithm = DQN.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=num_envs,
        batch_size=batch_size,
        ddqn=False,
        polyak=0.0,
        **settings,
    ).replace(  # `create` fixes the widths at 64 x 64.
        agent=network(hidden_layer_sizes=tuple(hidden), action_dim=2, activation=linen.relu),
        eval_callback=lambda *_: (),
    )
    keys = jax.random.split(jax.random.PRNGKey(seed), num_seeds)
    train, key = (jax.vmap(algorithm.train), keys) if num_seeds > 1 else (algorithm.train, keys[0])
    compiled = jax.jit(train).lower(key).compile()
    began = time.perf_counter()
    jax.block_until_ready(compiled(key))
    return {"seconds_a_step": (time.perf_counter() - began) / steps}


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
