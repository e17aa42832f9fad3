# ruff: noqa: E402
import json
import shutil
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
import yaml
from helpers import BRIEF_ARGS, ENVIRON, command, weights

optuna = pytest.importorskip("optuna")

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

import dqn
from dqn import report
from dqn.common.errors import UserError
from dqn.search.pruning import Pruner
from dqn.search.space import read_space
from dqn.search.trials import Outcome, Trials, open_storage

SEARCH = ["experiment=tune", *BRIEF_ARGS, "hydra.sweeper.n_trials=4", "hydra.sweeper.rerun_seeds=3"]
SEARCH += ["agent=double", "network.hidden=[8]", "eval.episodes=5", "eval.curve_episodes=2"]


def results(run):
    return [json.loads(path.read_text()) for path in sorted(run.glob("seed-*/result.json"))]


def read(path):
    return yaml.safe_load(path.read_bytes())


def stored_trials(folder, name="search"):
    study = optuna.load_study(study_name=name, storage=open_storage(folder / "study.db"))
    return [(trial.state, trial.params, trial.value) for trial in study.trials]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    done = command(*SEARCH, "hydra.sweep.dir=.", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_a_trial_below_the_bar_stops_at_its_check_and_gets_no_final_evaluation(whole):
    folder, _ = whole
    checks = [read(folder / f"trial-{number}/pruning.json") for number in range(4)]
    low, high = sorted(own["returns"][0] for own in checks[:2])
    assert checks[2]["bars"][0] == pytest.approx(low + (high - low) * 0.6)

    pruned = [n for n, trial in enumerate(stored_trials(folder)) if trial[0] is TrialState.PRUNED]
    assert pruned and min(pruned) >= 2
    for number, own in enumerate(checks):
        pairs = zip(own["returns"], own["bars"], strict=False)
        *earlier, last = [bar is not None and found < bar for found, bar in pairs]
        assert not any(earlier) and last == (number in pruned)
        ((status, steps, episodes),) = {
            (x["status"], x["steps"], x["eval_episodes"])
            for x in results(folder / f"trial-{number}")
        }
        assert (status, episodes) == (("pruned", 2) if last else ("finished", 5))
        assert 100 * 2 ** len(earlier) <= steps <= 400 if last else steps == 800
        assert read(folder / f"trial-{number}/config.yaml")["callbacks"] == []


class Counting(gym.Env):
    """The first episode pays 1 in all, the next 2, and so on. Each takes 40 steps."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    episode = 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps = self.episode + 1 if seed is None else 1, 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, self.episode * (self.steps == 40), self.steps == 40, False, {}


@pytest.mark.parametrize(
    ("bars", "steps", "returns"),
    [([2, 0, 0], 160, [1]), ([1, 1, 2], 400, [1, 1, 1.5]), ([1, 1, 1.5], 800, [1, 1, 1.5])],
)
def test_a_check_takes_the_training_returns_once_there_are_some(brief, bars, steps, returns):
    """Four environments end their episodes at steps 160 and 320. Checks are due from step 100."""
    run = brief(Counting, callbacks=[Pruner(bars)])
    assert run.results[0]["steps"] == steps
    assert read(run.folder / "pruning.json")["returns"] == returns


def test_a_check_scores_the_policy_of_a_run_on_a_dataset(brief):
    run = brief(dataset=brief().folder, callbacks=[Pruner([1, 1000, None])])
    result, checked = run.results[0], read(run.folder / "pruning.json")["returns"]
    assert (result["status"], result["steps"]) == ("pruned", 200)
    assert len(checked) == 2 and checked[1] == result["eval_return_mean"]


def test_the_score_is_that_of_fresh_seeds_and_the_agent_file_gives_the_same_run(whole, tmp_path):
    folder, said = whole
    rerun = results(folder / "best")
    assert [result["seed"] for result in rerun] == [1004, 1005, 1006]
    score = sum(result["eval_return_mean"] for result in rerun) / 3
    best = read(folder / "optimization_results.yaml")
    assert best["held_out_scores"] == {"CartPole-v1": pytest.approx(score)}
    assert f"CartPole-v1: {score:.5g}" in said

    use = ["-cd", folder, "agent=tuned", "seed=1004", "num_seeds=3", "hydra.run.dir=."]
    done = command(*use, "eval.episodes=1", "eval.times=1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert torch.equal(weights(tmp_path, 1004), weights(folder / "best", 1004))


def test_a_pruned_trial_can_be_resumed_to_its_end(whole, tmp_path):
    pruned = next(x for x in whole[0].glob("trial-*") if results(x)[0]["status"] == "pruned")
    shutil.copytree(pruned, tmp_path / "run")
    run = dqn.fit(resume=tmp_path / "run", quiet=True)
    assert {(x["status"], x["steps"]) for x in run.results} == {("finished", 800)}


def test_the_first_trial_has_the_presets_values_where_they_are_in_range(whole):
    first = stored_trials(whole[0])[0][1]
    assert (first["lr.start"], first["n_step"], first["gamma"]) == (3e-3, 1, 0.99)


def test_a_report_reads_a_real_search(whole):
    verdicts = report.load(whole[0]).summary.set_index("setting").verdict
    states = [state for state, _, _ in stored_trials(whole[0])]
    for number, state in enumerate(states):
        wanted = "pruned" if state is TrialState.PRUNED else "trial"
        assert verdicts[f"double trial-{number}"] == wanted
    assert "double best" in verdicts


def test_a_killed_search_loses_no_finished_trial_and_ends_as_a_whole_one(whole, tmp_path):
    line = [sys.executable, "-m", "dqn.train", *SEARCH, "hydra.sweep.dir=."]
    with subprocess.Popen(
        line, cwd=tmp_path, env=ENVIRON, text=True, stdout=subprocess.PIPE
    ) as run:
        # Trial 2 has then ended, but the study has not been told: its batch is still open.
        next(text for text in run.stdout if "folder: trial-3" in text)
        run.kill()
    ended = {path: path.stat().st_mtime_ns for path in tmp_path.glob("trial-[012]/*/result.json")}
    assert len(ended) == 12

    again = command(*SEARCH, "hydra.sweep.dir=.", cwd=tmp_path)
    assert again.returncode == 0, again.stderr
    assert ended == {path: path.stat().st_mtime_ns for path in ended}
    assert stored_trials(tmp_path) == stored_trials(whole[0])
    assert torch.equal(weights(tmp_path / "best", 1004), weights(whole[0] / "best", 1004))

    other = command(*SEARCH, "hydra.sweep.dir=.", "gamma=0.5,0.6", cwd=tmp_path)
    assert other.returncode == 1 and "holds other settings (gamma was" in other.stderr


def test_tabular_agents_get_the_same_budget_on_each_environment(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    search = ["experiment=tune", "method=sarsa,q_learning", "env=FrozenLake-v1,CliffWalking-v1"]
    search += ["steps=20000", "num_seeds=1", "log_points=1", "eval_episodes=1"]
    search += ["hydra.sweeper.n_trials=2", "hydra.sweeper.rerun_seeds=1", "hydra.sweep.dir=."]
    done = command(
        *search,
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=1",
        cwd=tmp_path,
        module="tabular.train",
    )
    assert done.returncode == 0, done.stderr
    for method in ("sarsa", "q_learning"):
        assert [state for state, _, _ in stored_trials(tmp_path, method)] == [
            TrialState.COMPLETE
        ] * 2
        assert len(list(tmp_path.glob(f"{method}/*/*/seed-*/result.json"))) == 3 * 2
        agent = read(tmp_path / f"agent/{method}-tuned.yaml")
        rerun = read(tmp_path / f"{method}/best/CliffWalking-v1/config.yaml")
        assert agent["method"] == rerun["method"] == method
        assert agent["epsilon"]["decay_visits"] == rerun["epsilon"]["decay_visits"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("gamma=interval(2,3)", "gamma must be"), ("gama=0.9,0.8", "Did you mean")],
)
def test_a_search_that_cannot_run_names_the_cause_and_leaves_no_folder(tmp_path, setting, cause):
    done = command("experiment=tune", setting, cwd=tmp_path)
    assert done.returncode == 1 and cause in done.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_the_command_wins_over_the_file():
    params = {"gamma": "0.9,0.99", "lr.start": "interval(1,2)", "epsilon.start": "0.1,0.2"}
    given = ["gamma=0.5", "epsilon=0.1", "n_step=range(1,8,2)", "network.hidden=[8],[8,8]"]
    space = read_space(params, [*given, "env=a,b", "loss=huber,null"])
    assert space.fixed == ["gamma=0.5", "epsilon=0.1"] and space.envs == ["env=a", "env=b"]
    assert space.drawn == {
        "lr.start": FloatDistribution(1, 2),
        "n_step": IntDistribution(1, 7, step=2),
        "network.hidden": CategoricalDistribution(["[8]", "[8,8]"]),
        "loss": CategoricalDistribution(["huber", "null"]),
    }
    for bad in ("seed=1,2", "gamma=tag(log,interval(0,1))", "gamma=interval(1,0)", "gamma=0.5"):
        with pytest.raises(UserError):
            read_space({}, [bad])


def test_an_environment_with_large_returns_counts_no_more_than_another(tmp_path):
    trials = Trials(open_storage(tmp_path / "100% odd #.db"), "x", {"x": FloatDistribution(0, 1)})
    for number, scores in enumerate([[9000, 0.1, 0.1], [20, 0.9, 0.8], [10, 0.5, 0.9]]):
        trials.propose(seed=0, n_startup_trials=1)
        trials.tell(number, Outcome(scores, [[], [], []]))
    assert trials.best().number == 1
    assert [path.name for path in tmp_path.iterdir()] == ["100% odd #.db"]


def test_a_return_at_the_floor_passes_only_until_a_trial_has_done_better(tmp_path):
    trials = Trials(open_storage(tmp_path / "study.db"), "x", {"x": FloatDistribution(0, 1)})
    for number, second in enumerate([-500, -500, -500, -500, -200]):
        trials.propose(seed=0, n_startup_trials=9)
        trials.tell(number, Outcome([0], [[-500, second]]))
    first, second, _ = trials.bars(env=0, num_envs=1)
    assert first == -500 < second < -499


def test_a_trial_must_be_among_the_best_few_however_many_came_before(tmp_path):
    trials = Trials(open_storage(tmp_path / "study.db"), "x", {"x": FloatDistribution(0, 1)})
    for number in range(12):  # The top 40% begins at 6.6.
        trials.propose(seed=0, n_startup_trials=99)
        trials.tell(number, Outcome([0], [[number] * 3]))
    assert trials.bars(env=0, num_envs=1) == pytest.approx([8, 10, 10])


def test_the_draws_close_in_on_the_best_value(tmp_path):
    trials = Trials(open_storage(tmp_path / "study.db"), "x", {"x": FloatDistribution(0, 1)})
    misses = []
    for number in range(25):
        trials.propose(seed=0, n_startup_trials=5)
        misses.append(abs(trials.having()[-1].params["x"] - 0.9))
        trials.tell(number, Outcome([-misses[-1]], [[]]))
    assert sorted(misses[-10:])[5] < 0.15  # The median miss of a uniform draw is 0.4.
