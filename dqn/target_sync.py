"""Target sync: a slowly moving copy of the network keeps the regression's targets still."""

from dataclasses import dataclass

from dqn.networks.networks import Networks


@dataclass
class Periodic:
    """A copy. The period counts updates, so it cannot drift with `num_envs`."""

    period_updates: int = 25

    def __call__(self, networks: Networks, updates: int) -> None:
        if updates % self.period_updates == 0:
            networks.target_weights.values.copy_(networks.weights.values)
            _copy_the_rest(networks)


@dataclass
class Polyak:
    """A step of `tau` towards the online weights after each update."""

    tau: float = 0.02

    def __call__(self, networks: Networks, updates: int) -> None:
        networks.target_weights.values.lerp_(networks.weights.values, self.tau)
        _copy_the_rest(networks)


def _copy_the_rest(networks: Networks) -> None:
    """Batch norm's statistics, for one, belong to the weights but are not among them."""
    for target, online in networks.with_buffers:
        for name, buffer in online.named_buffers(recurse=False):
            target.get_buffer(name).copy_(buffer.detach())
