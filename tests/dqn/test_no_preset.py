from dataclasses import asdict

import pytest
import yaml
from helpers import BRIEF_ARGS, command

from dqn import UserError
from dqn.config import Config

MINE = """# @package _global_
env: {id: CartPole-v1, kwargs: {sutton_barto_reward: true}}
gamma: 0.5
read_as: features
losses: {td: {_target_: td, weight: 2}, more: td}
exploration: {rule: boltzmann, kwargs: {temperature: 2}}
"""


def settings(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def learning(config):
    keys = ("gamma", "n_step", "lr", "network", "replay", "losses", "exploration", "read_as")
    return {key: config[key] for key in keys}


def test_the_defaults_apply_and_an_agent_keeps_only_its_own(brief):
    defaults = asdict(Config())
    assert learning(settings(brief(preset=False).folder)) == learning(defaults)
    assert settings(brief(preset=True).folder)["gamma"] == 0.997
    vanilla = settings(brief(agent="vanilla", preset=False).folder)
    plain_lr = defaults["lr"] | {"start_for_grids": 5e-4}
    assert (vanilla["n_step"], vanilla["lr"]) == (1, plain_lr)  # Its budget has 3e-3.
    assert (vanilla["network"]["activation"], defaults["network"]["activation"]) == ("silu", "relu")
    with pytest.raises(UserError, match="preset must be one of false, true, not 'no'"):
        brief(preset="no")


def test_a_preset_of_ones_own_still_names_its_task(tmp_path):
    (tmp_path / "conf/env").mkdir(parents=True)
    (tmp_path / "conf/env/mine.yaml").write_text(MINE)
    sweep = ["preset=true,False", "hydra.sweep.dir=out", "optimizer.kwargs.weight_decay=0.1"]
    done = command("-m", "-cd", "conf", "env=mine", *BRIEF_ARGS, *sweep, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "preset: off" in done.stdout and "preset: env/mine.yaml" in done.stdout
    on, off = (settings(tmp_path / f"out/preset={value}") for value in ("true", "false"))
    assert on["gamma"] == 0.5 and learning(off) == learning(asdict(Config()))
    assert off["env"] == on["env"] and off["optimizer"]["kwargs"] == {"weight_decay": 0.1}
