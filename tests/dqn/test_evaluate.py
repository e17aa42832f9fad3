import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ENVIRON, command
from PIL import Image
from toy_envs import Coin, Counter, Masked

from dqn import UserError
from dqn.common import names
from dqn.evaluate import evaluate


def test_the_interval_is_that_of_a_known_distribution(brief):
    # Coin's return is 0, 2 or 4 at odds of 1:2:1, so its mean is 2 and its variance is 2.
    [result] = evaluate(brief(Coin).folder, episodes=800)
    low, high = result["return_interval"]
    assert low < 2 < high
    assert (high - low) / 2 == pytest.approx(1.96 * (2 / 800) ** 0.5, rel=0.1)
    assert result["return_mean"] == np.mean(result["returns"]) and result["length_mean"] == 2


def test_episodes_are_fresh_and_repeatable(brief):
    run = brief(Coin, **{"eval.episodes": 200})
    first, again, other = (evaluate(run.folder, episodes=200, seed=s)[0] for s in (0, 0, 1))
    assert first == again and first["returns"] != other["returns"]
    assert first["return_std"] != run.results[0]["eval_return_std"]


def test_random_actions_respect_masks(brief):
    [result] = evaluate(brief(Masked).folder, epsilon=1.0, episodes=60)
    assert set(result["returns"]) == {0 - 5, 0 - 3, 10 - 5, 10 - 3}


def test_the_runs_environment_applies_until_it_is_changed(brief):
    run = brief(Counter, **{"env.kwargs": {"rewards": [1, 2]}})
    assert evaluate(run.folder, episodes=2)[0]["returns"] == [3, 3]
    [changed] = evaluate(run.folder, episodes=1, env={"kwargs": {"rewards": [7]}})
    assert (changed["returns"], changed["return_interval"]) == ([7], None)
    [capped] = evaluate(run.folder, episodes=3, max_episode_steps=1)
    assert (capped["returns"], capped["episodes_capped"]) == ([1, 1, 1], 3)


def test_a_function_named_by_the_run_is_called_only_on_request(brief, monkeypatch):
    run = brief(Counter)
    monkeypatch.setattr(names, "_passed", {})  # as in a new process
    with pytest.raises(UserError, match="pass factory=module:function"):
        evaluate(run.folder)
    assert evaluate(run.folder, factory="toy_envs:Counter", episodes=1)[0]["returns"] == [5]


def test_bad_input_names_its_cause(brief, tmp_path):
    run = brief()
    alone = shutil.copy(run.folder / "seed-0/policy.pt", tmp_path / "mine.pt")
    for path, options, cause in [
        (tmp_path / "absent", {}, "there is no run at"),
        (tmp_path, {}, "holds no policy.pt"),
        (alone, {}, "name its environment"),
        (alone, {"env": "Acrobot-v1"}, r"it has observation of shape \(6,\), not .*\(4,\)"),
        (run.folder, {"episodes": 0}, "episodes must be at least 1"),
        (run.folder, {"episode": 5}, "Did you mean episodes"),
        (run.folder, {"torso": "torch.nn:Identity"}, "no torso of its own"),
    ]:
        with pytest.raises(UserError, match=cause):
            evaluate(path, **options)
    assert not list(tmp_path.rglob("evaluation.json"))
    assert evaluate(alone, env="CartPole-v1", episodes=2)[0]["episodes"] == 2


def test_the_command_films_and_scores_each_seed_and_touches_nothing_else(brief, tmp_path):
    pytest.importorskip("pygame")
    folder = brief(num_seeds=2).folder.rename(tmp_path / "agent=default,n_step=5")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    options = ("episodes=3", "video=true", "video_format=gif", "video_steps=5", "env=CartPole-v1")
    done = command(f"run={folder.name}", *options, module="dqn.evaluate", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert all(path.read_bytes() == content for path, content in before.items())
    new = set(tmp_path.rglob("*")) - {*before, folder, *folder.glob("seed-*")}
    assert sorted(path.name for path in new) == 2 * ["evaluation.json"] + 2 * ["video.gif"]
    result = json.loads((folder / "seed-1/evaluation.json").read_text())
    assert (result["format"], result["seed"], len(result["returns"])) == (1, 1, 3)
    assert f"seed 1: {result['return_mean']:.5g} (95% interval" in done.stdout
    assert "too few seeds" in done.stdout
    film = Image.open(folder / "seed-1/video.gif")
    assert (film.size, film.n_frames) == ((800, 320), 2)  # every third step of five


@pytest.mark.parametrize("name", ["evaluate", "export", "report"])
def test_help_loads_no_large_library_and_a_refusal_is_one_line(name, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", f"dqn.{name}", "--help"]
    done = subprocess.run(line, cwd=tmp_path, env=ENVIRON, capture_output=True, text=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert f"python -m dqn.{name} run" in done.stdout
    assert "hydra" in imported and not imported & {"torch", "numpy", "pandas", "matplotlib"}
    refused = command(module=f"dqn.{name}", cwd=tmp_path)
    assert refused.returncode == 1 and refused.stderr.startswith("error: name the")
    assert len(refused.stderr.splitlines()) == 1 and not list(tmp_path.iterdir())
