"""Brings policies and checkpoints of formats 1 and 2 up to format 3."""

import math
from typing import Any

import torch
from torch import Tensor

from dqn.common.migrations import config


def policy(content: dict[str, Any]) -> dict[str, Any]:
    background = content["network"].get("background") == "mean"
    return {**content, "weights": _weights(content["weights"], content["interface"], background)}


def checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    agent, monitor, settings = content["agent"], content["monitor"], config(content["config"])
    learner, background = agent["learner"], settings["network"].get("background") == "mean"
    scale, count = learner["q"]["unit.size"][:, 0], learner["q"]["unit.totals"][:, 1]
    returns, lengths = monitor["episodes"]["running"]
    names = {"links": "action_frames", "outcomes": "reward_flags", "random": "rng"}
    replay, sampler = (
        {names.get(key, key): x for key, x in agent[part].items()} for part in ("replay", "sampler")
    )
    learner = {
        **learner,
        "networks": {
            "q": _weights(learner["q"], content["interface"], background),
            "target": learner["target"]["network"],
            "extra": {},
        },
        "scaling": {
            "sizes": count * scale.double(),
            "squares": count * scale.double() ** 2,
            "count": count,
            "largest": learner["q"]["unit.largest"].double(),
            "reward_scale": scale,
            "has_unit": count > 0,
        },
        "sampler": sampler,
        **{key: {} for key in ("extra_optimizers", "terms", "transforms", "_learn")},
    }
    return {
        **content,
        "config": settings,
        "agent": {**agent, "learner": learner, "rng": agent["random"], "_forward": {}},
        "source": {
            "replay": {**replay, "fields": {}},
            "envs": content["envs"],
            "_returns": returns,
            "_lengths": lengths.long(),
        },
        "stop_asked": torch.zeros(len(scale), dtype=torch.bool),
        "diverged": monitor["diverged"],
        "callbacks": {
            "Monitor": {**monitor, "totals": monitor["episodes"]["finished"], "info_totals": {}},
            "Evaluations": monitor,
        },
    }


def _weights(old: dict[str, Tensor], interface: dict[str, Any], background: bool) -> dict[str, Any]:
    new = {
        name.replace("encoder._parts.", "encoder.parts."): tensor
        for name, tensor in old.items()
        if not name.startswith("unit.")
    }
    new["reward_scale"] = old["unit.size"]
    for name, moments in new.items():
        if name.endswith("standardizer.moments"):  # No feature counted as sparse.
            new[name] = torch.cat([moments, torch.ones_like(moments[:, :1])], 1)
        elif name.endswith("background.variance"):
            new[name] = torch.where(moments > 0, moments, 1.0)
    for position, leaf in enumerate(interface["leaves"]):
        if leaf["kind"] == "image":
            _image_scaling(new, f"encoder.parts.{position}.", leaf, background)
    return new


def _image_scaling(
    weights: dict[str, Tensor], part: str, leaf: dict[str, Any], background: bool
) -> None:
    """An image had one scale for all its channels: from its bounds, or failing those its data."""
    if leaf["low"] and background:
        weights[part + "background.mean"] = weights[part + "background.mean"] + leaf["low"][0]
        return
    if leaf["low"] and leaf["dtype"] == "bool":
        return
    part, shape = part + "standardizer.", leaf["shape"]
    if part + "count" not in weights:
        low, high = (*leaf["low"], *leaf["high"]) or (0.0, 1.0)
        ones = torch.ones(len(weights["reward_scale"]), 1, 1, dtype=torch.float64)
        weights[part + "count"] = math.inf * ones  # so that no data moves it
        weights[part + "moments"] = torch.cat([low * ones, (high - low) ** 2 * ones, ones], 1)
        weights[part + "mean"], weights[part + "scale"] = low * ones, ones / (high - low)
    channels = math.prod(shape) // math.prod(shape[-3:-1] if leaf["channels_last"] else shape[-2:])
    for name in ("moments", "mean", "scale"):
        weights[part + name] = weights[part + name].repeat(1, 1, channels)
