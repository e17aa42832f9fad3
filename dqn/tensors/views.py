"""Notices what users do to one seed's view of a network, so that none of it is ignored."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, is_, le

from torch import Tensor, nn

from dqn.common.errors import require

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_gradient_hooks, _requires_grad = attrgetter("_backward_hooks"), attrgetter("requires_grad")


class ViewWatch:
    """It is asked before each update, so its checks are loops that C runs."""

    def __init__(self, views: Sequence[nn.Module], holders: Sequence[dict] = ()) -> None:
        """`holders` are dicts in which users find some of the views."""
        modules = list(dict.fromkeys(module for view in views for module in view.modules()))
        self._hooks = [getattr(module, name) for module in modules for name in _HOOKS]
        self._tables = [x.values() for m in modules for x in (m._modules, m._parameters) if x]
        self._tables += [holder.values() for holder in holders]
        self._members = list(chain.from_iterable(self._tables))
        self._weights = list(dict.fromkeys(p for view in views for p in view.parameters()))
        self._homes = [weight.detach() for weight in self._weights]
        self._addresses = list(map(Tensor.data_ptr, self._weights))
        self._trained = list(map(_requires_grad, self._weights))

    def is_customised(self) -> bool:
        """Whether a view has hooks or frozen weights, which the batched network lacks."""
        require(
            all(map(is_, chain.from_iterable(self._tables), self._members)),
            "a network, a layer or a parameter has been replaced, and the run knows only the old "
            "one: change weights in place, as with load_state_dict or copy_",
        )
        if list(map(Tensor.data_ptr, self._weights)) != self._addresses:
            for weight, home in zip(self._weights, self._homes, strict=True):
                weight.data = home.copy_(weight.detach())  # after `weight.data = ...`
        if (trained := list(map(_requires_grad, self._weights))) != self._trained:
            require(
                all(map(le, trained, self._trained)),
                "a weight that began frozen has no optimiser: freeze it in a callback's on_start "
                "instead, and it can be thawed later",
            )
            return True
        return any(self._hooks) or any(map(_gradient_hooks, self._weights))
