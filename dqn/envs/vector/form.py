"""A function that makes vector environments, and what those can do."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv

from dqn.common.errors import require
from dqn.envs.vector.adapters import adapted
from dqn.envs.vector.resets import autoreset_mode, obstacle_to_row_resets
from dqn.envs.vector.rows import OF_PLAIN_ENVS
from dqn.envs.vector.single import FirstRow


@dataclass
class VectorForm:
    """How to make a task's vector environments, and what they can do."""

    make: Callable[..., VectorEnv]
    fixed_size: int | None = None  # where `make` takes no num_envs
    mode: AutoresetMode = AutoresetMode.NEXT_STEP
    obstacle: str | None = None  # the layer that cannot reset some rows alone
    serves_all_seeds: bool = False  # Its rows are known to be independent, and seeded one by one.
    make_plain: Callable[[], gym.Env] | None = None
    _latest: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, make: Callable[..., VectorEnv], sample: VectorEnv) -> "VectorForm":
        """`sample` is what `make` gave for one row. This closes it."""
        fixed_size = None if takes_num_envs(make) else sample.num_envs
        form = cls(make, fixed_size, autoreset_mode(sample), _latest=sample)
        if type(sample) in OF_PLAIN_ENVS:
            form.make_plain = sample.env_fns[0]  # type: ignore[attr-defined]
        sample.close()
        probe = form.new(fixed_size or 2)
        try:
            form.obstacle = obstacle_to_row_resets(probe)
        finally:
            probe.close()
        require(
            form.mode is not AutoresetMode.DISABLED or not form.obstacle,
            f"{form.obstacle} has autoreset DISABLED, so its reset must take options['reset_mask']",
        )
        return form

    @property
    def can_train_as_one(self) -> bool:
        """In NEXT_STEP mode, a row that only `step` can reset would miss that step."""
        return self.mode is AutoresetMode.SAME_STEP or not self.obstacle

    def new(self, size: int) -> VectorEnv:
        vector = self.make() if self.fixed_size else self.make(num_envs=size)
        require(
            vector is not self._latest,
            "the function gives the same environment every time: it must make a new one",
        )
        self._latest = vector
        require(
            vector.num_envs == size,
            f"the vector environment has num_envs={vector.num_envs}, where {size} were wanted",
        )
        return adapted(vector)

    def plain(self) -> gym.Env:
        return self.make_plain() if self.make_plain else FirstRow(self.new(self.fixed_size or 1))

    def rows_to_play(self, episodes: int, wanted: int) -> int:
        """For one seed's evaluation. A row that cannot be reset plays only one episode."""
        rows, size = episodes if self.obstacle else wanted, self.fixed_size or 1
        return -(-rows // size) * size


def takes_num_envs(make: Callable[..., Any]) -> bool:
    """Whether the number of rows is ours to choose."""
    inner = make
    while isinstance(inner, partial):
        if "num_envs" in inner.keywords:
            return False
        inner = inner.func
    try:
        return "num_envs" in inspect.signature(make).parameters
    except ValueError:  # Native code may have no signature.
        return False
