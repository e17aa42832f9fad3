"""A search from its first trial to the rerun of its best, through any of Hydra's launchers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from optuna.trial import FrozenTrial, TrialState

from dqn.common import runs, sweeps, terminal
from dqn.common.errors import UserError
from dqn.search import files
from dqn.search.config import SearchConfig
from dqn.search.pruning import read_checks
from dqn.search.space import Space
from dqn.search.trials import Outcome, Trials, open_storage

FEWEST_TO_GIVE_UP_BY = 4  # trials, so that one unlucky draw at the start does not end a search
NO_SCORE = -1e24  # A mean over seeds is below this if any has the -1e30 of a run that broke down.


@dataclass
class Job:
    folder: Path  # within the sweep's
    overrides: list[str]


class Search:
    """The search for one agent. `agent` is the override that chooses it, if there is one."""

    def __init__(
        self,
        settings: SearchConfig,
        space: Space,
        agent: list[str],
        config: DictConfig,
        config_loader: Any,
        launcher: Launcher,
    ) -> None:
        self.settings, self.space, self.agent = settings, space, agent
        self.config, self.config_loader, self.launcher = config, config_loader, launcher
        self.root = Path(config.hydra.sweep.dir).absolute()
        self.folder = Path(_name(agent[0]) if len(space.agents) > 1 else "")
        storage = open_storage(self.root / files.STUDY_FILE)
        self.trials = Trials(storage, self.folder.name or "search", space.drawn)
        self.error: Exception | None = None  # of the latest job that failed

    def run(self) -> str:
        """Returns the summary."""
        settings, sampler, trials = self.settings, self.settings.sampler, self.trials
        while True:
            # Those of a search that was killed come first, and go on from their folders.
            running = len(trials.having(TrialState.RUNNING))
            left = settings.n_trials - len(trials.having())
            for _ in range(min(settings.n_jobs - running, left)):
                is_own = sampler.begin_with_agent and not trials.having()
                own = self._own_values() if is_own else None
                trials.propose(sampler.seed, sampler.n_startup_trials, own)
            if not (batch := trials.having(TrialState.RUNNING)):
                return self._conclude()
            self._run_batch(batch[: settings.n_jobs])

    def _own_values(self) -> dict[str, Any]:
        """What the agent would run with if left alone: a setting to beat, and a bar to prune by."""
        config = self._composed(Job(Path(), [*self.space.envs[:1], *self.agent, *self.space.fixed]))
        return {key: OmegaConf.select(config, sweeps.key_of(key)) for key in self.space.drawn}

    def _run_batch(self, batch: Sequence[FrozenTrial]) -> None:
        outcomes = {trial.number: Outcome() for trial in batch}
        jobs = {trial.number: self._jobs(f"trial-{trial.number}", trial) for trial in batch}
        num_envs = max(len(self.space.envs), 1)
        for env in range(num_envs):
            alive = [n for n, outcome in outcomes.items() if outcome.state is TrialState.COMPLETE]
            bars = self.trials.bars(env, num_envs) if self.settings.prune else []
            words = ",".join("null" if bar is None else repr(bar) for bar in bars)
            pruning = f"++hydra.sweeper.bars=[{words}]"
            returned = self._launch([jobs[n][env] for n in alive], pruning)
            for number, result in zip(alive, returned, strict=True):
                self._record(outcomes[number], jobs[number][env], result)

        failed = [n for n, outcome in outcomes.items() if outcome.state is TrialState.FAIL]
        failures = len(failed) + len(self.trials.having(TrialState.FAIL))
        tried = max(len(self.trials.having()), FEWEST_TO_GIVE_UP_BY)
        if failed and self.error and failures > self.settings.max_failure_rate * tried:
            raise self.error  # The batch stays open, to be tried again once the cause is gone.
        for number, outcome in outcomes.items():
            self.trials.tell(number, outcome)
            print(f"{self._folder_of(number)}: {_verdict(outcome)}", flush=True)

    def _record(self, outcome: Outcome, job: Job, result: JobReturn) -> None:
        try:
            score = result.return_value
        except sweeps.Occupied:
            raise  # It says nothing of the trial's settings.
        except Exception as error:
            outcome.state, self.error = TrialState.FAIL, error
            return
        checks, is_pruned = read_checks(self.root / job.folder)
        if score <= NO_SCORE:  # With no checks, it ranks below every other trial.
            outcome.state, outcome.checks = TrialState.PRUNED, []
            return
        outcome.checks.append(checks)
        if is_pruned:
            outcome.state = TrialState.PRUNED
        else:
            outcome.scores.append(score)

    def _jobs(self, name: str, trial: FrozenTrial, *more: str) -> list[Job]:
        overrides = [*self.agent, *self.space.overrides(trial.params), *more]
        if len(self.space.envs) <= 1:
            return [Job(self.folder / name, [*self.space.envs, *overrides])]
        return [Job(self.folder / name / _name(env), [env, *overrides]) for env in self.space.envs]

    def _launch(self, jobs: Sequence[Job], *more: str) -> Sequence[JobReturn]:
        for job in jobs:
            self._composed(job)  # A typo is then told here, and not on a cluster's node.
            if (self.root / job.folder / "config.yaml").exists():
                with runs.hold(self.root / job.folder):
                    pass  # A job may have outlived the search that was killed.
        batch = [
            [*job.overrides, *more, f"hydra.sweep.subdir='{job.folder.as_posix()}'"] for job in jobs
        ]
        return self.launcher.launch(batch, initial_job_idx=0) if batch else []

    def _composed(self, job: Job) -> DictConfig:
        return self.config_loader.load_sweep_config(self.config, job.overrides)

    def _conclude(self) -> str:
        best = self.trials.best()
        if best is None:
            raise self.error or UserError(
                f"no trial in {self.root / self.folder} has a score: each failed, diverged or "
                "never ended an episode. Search other ranges, or for more steps"
            )
        tuned = self._composed(self._jobs("", best)[0])
        name = self._write_agent(tuned)
        first_seed = tuned.seed + tuned.num_seeds
        seeds = range(first_seed, first_seed + self.settings.rerun_seeds)
        envs = [text.partition("=")[2] for text in self.space.envs] or [tuned.env.id]
        scores = dict(zip(envs, self._rerun(best, seeds), strict=True))
        files.write_results(self.root / self.folder, best, scores, seeds)

        pruned, total = len(self.trials.having(TrialState.PRUNED)), len(self.trials.having())
        command = "dqn.train" if "agent" in tuned else "tabular.train"
        use = ["-cd", terminal.shown(self.root), f"agent={name}", *self.space.envs[:1]]
        use += [x for x in self.space.fixed if sweeps.key_of(x).startswith(("env.", "dataset"))]
        lines = [
            f"The best of {total} trials ({pruned} pruned) is {self._folder_of(best.number)}:",
            "  " + " ".join(f"{key}={value}" for key, value in best.params.items()),
            f"Its score on {len(seeds)} fresh seeds (interquartile mean):",
            *(f"  {env or 'the dataset'}: {_score(score)}" for env, score in scores.items()),
            f"Use it:  {terminal.python_command(command, *use)}",
        ]
        return "\n".join(lines)

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"trial-{number}"

    def _write_agent(self, tuned: DictConfig) -> str:
        """Returns the name that `agent=` takes."""
        name = f"{self.folder.name}-tuned" if self.folder.name else "tuned"
        base = tuned.hydra.runtime.choices.get("agent")
        own = files.copy_own_agents(tuned, self.root) if base else []
        while name in own:  # An agent that was tuned before would otherwise include itself.
            name += "-again"
        chosen = [*self.space.envs[:1], *([f"agent={base}"] if base else [])]
        config_name = self.config.hydra.job.config_name
        plain = self.config_loader.load_configuration(config_name, chosen, RunMode.RUN)
        given = [sweeps.key_of(text) for text in (*self.agent, *self.space.fixed)]
        path = self.root / "agent" / f"{name}.yaml"
        files.write_agent(path, base, tuned, plain, given, self.space.described())
        return name

    def _rerun(self, best: FrozenTrial, seeds: range) -> list[float]:
        """The highest of many scores is partly luck, so other seeds give the one to report."""
        study, folder = self.trials.study, self.root / self.folder / sweeps.RERUN
        wanted = f"trial-{best.number}-on-{len(seeds)}-seeds"
        earlier = study.user_attrs.get("rerun", wanted)
        if earlier != wanted and folder.exists():  # A longer search has found a better one.
            with runs.write_errors(folder):
                count = len(list(folder.parent.glob(".rerun-*")))
                folder.replace(folder.with_name(f".rerun-{count}-{earlier}"))
        study.set_user_attr("rerun", wanted)
        jobs = self._jobs(sweeps.RERUN, best, f"seed={seeds[0]}", f"num_seeds={len(seeds)}")
        return [result.return_value for result in self._launch(jobs)]


def _name(override: str) -> str:
    return sweeps.safe_name(override.partition("=")[2])


def _score(score: float) -> str:
    return f"{score:.5g}" if score > NO_SCORE else "none, as a seed diverged or never ends"


def _verdict(outcome: Outcome) -> str:
    if outcome.state is TrialState.PRUNED:
        return "pruned" if outcome.checks else "dropped, as a seed diverged or never ends"
    return "failed" if outcome.state is TrialState.FAIL else ", ".join(map(_score, outcome.scores))
