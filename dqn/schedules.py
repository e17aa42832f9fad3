"""Schedules for epsilon and for the learning rate.

Exploration is GLIE (greedy in the limit with infinite exploration) when epsilon tends to 0 while
its sum diverges. Of the schedules here, only c / (c + k) does both.
"""

from dataclasses import dataclass

from dqn.common.errors import require, require_choice, require_range

SCHEDULES = ("glie", "linear", "exponential", "constant")
GLIE, LINEAR, EXPONENTIAL, CONSTANT = range(len(SCHEDULES))


def schedule_value(kind: int, start: float, end: float, c: float, k: float) -> float:
    """The value after k steps or episodes. Plain arithmetic, so that Numba can compile it.

    c is the length of a linear schedule, and the time that the others take to get halfway.
    """
    if kind == GLIE:
        remaining = c / (c + k)  # c = 1 gives the textbook's 1, 1/2, 1/3, ...
    elif kind == LINEAR:
        remaining = max(0.0, 1.0 - k / c)
    elif kind == EXPONENTIAL:
        remaining = 0.5 ** (k / c)
    else:
        remaining = 1.0
    return end + (start - end) * remaining


@dataclass
class Schedule:
    """A value that moves from `start` towards `end`.

    Its time scale c is `decay_episodes` or `decay_steps` where one is set, and otherwise
    `decay_fraction` of the run.
    """

    schedule: str = "glie"
    start: float = 1.0
    end: float = 0.0
    decay_fraction: float = 1.0
    decay_steps: float | None = None
    decay_episodes: float | None = None

    def validate(self, key: str, highest: float | None = None) -> None:
        require_choice(f"{key}.schedule", self.schedule, SCHEDULES)
        require_range(f"{key}.start", self.start, 0, highest)
        require_range(f"{key}.end", self.end, 0, highest)
        for scale in ("decay_fraction", "decay_steps", "decay_episodes"):
            require_range(f"{key}.{scale}", getattr(self, scale), 0, above=True)
        require(
            self.decay_steps is None or self.decay_episodes is None,
            f"set {key}.decay_steps or {key}.decay_episodes, not both",
        )
        require(
            self.schedule != "glie" or self.end == 0,
            f"a GLIE schedule tends to 0: set {key}.end=0, or {key}.schedule=linear",
        )

    def scale(self, total_steps: int) -> float:
        """c, in episodes if `decay_episodes` is set and otherwise in steps."""
        return self.decay_episodes or self.decay_steps or self.decay_fraction * total_steps

    def __call__(self, steps: int, episodes: int, total_steps: int) -> float:
        k = steps if self.decay_episodes is None else episodes
        kind = SCHEDULES.index(self.schedule)
        return schedule_value(kind, self.start, self.end, self.scale(total_steps), k)
