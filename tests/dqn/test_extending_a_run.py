"""A run that is resumed with other settings or more steps: nothing is lost or mislabelled."""

import json
import zipfile

import pytest
import torch
import yaml
from helpers import curves, events, scalars, weights
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from toy_envs import Counter

import dqn
from dqn import UserError
from dqn.evaluate import evaluate


def test_new_settings_that_would_train_nothing_are_refused(brief):
    folder = brief().folder
    before = (folder / "config.yaml").read_bytes()
    for change in ({"n_step": 1}, {"lr.start": 0.5}, {"epsilon.decay_fraction": 0.9}):
        with pytest.raises(UserError, match=f"a new {next(iter(change))} would train nothing"):
            dqn.fit(resume=folder, **change)
    assert (folder / "config.yaml").read_bytes() == before
    assert dqn.fit(resume=folder, eval={"episodes": 3}, quiet=True).results[0]["eval_episodes"] == 3


@pytest.mark.parametrize(
    "lr",
    [{"decay_steps": 800}, {"decay_steps": 1000}, {"decay_episodes": 40}, {"decay_fraction": 0.1}],
)
def test_an_extension_at_a_rate_of_0_is_refused(brief, lr):
    folder = brief(Counter, lr=lr).folder
    with pytest.raises(UserError, match=f"rate would be 0 .* raise lr.{next(iter(lr))}"):
        dqn.fit(resume=folder, steps=1600)
    dqn.fit(resume=folder, steps=1600, lr={"end": 0.001}, quiet=True)
    assert scalars(folder)["schedule/learning_rate"][-1][1] == pytest.approx(0.001)


def test_tensorboard_shows_the_new_settings(brief):
    folder = brief().folder
    dqn.fit(resume=folder, steps=1600, n_step=1, quiet=True)
    tag, reader = metadata.SESSION_START_INFO_TAG, EventAccumulator(str(folder / "seed-0"))
    content = reader.Reload().SummaryMetadata(tag).plugin_data.content
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (hparams["n_step"].number_value, hparams["steps"].number_value) == (1, 1600)
    assert sum(value.tag == tag for event in events(folder) for value in event.summary.value) == 1


def test_what_describes_the_earlier_policy_is_set_aside(brief):
    seed = brief().folder / "seed-0"
    evaluate(seed, episodes=2)
    dqn.fit(resume=seed.parent, quiet=True)
    assert (seed / "evaluation.json").exists()
    dqn.fit(resume=seed.parent, steps=1600, quiet=True)
    found = {path.name: json.loads(path.read_bytes()) for path in seed.glob("*.json")}
    assert {name: each.get("steps") or each["trained_steps"] for name, each in found.items()} == {
        "evaluation.before-step-1600.json": 800,
        "result.before-step-1600.json": 800,
        "result.json": 1600,
    }


@pytest.mark.parametrize("name", ["checkpoint.pt", "seed-0/policy.pt"])
def test_zeros_inside_a_tensor_are_noticed(brief, name):
    folder = brief().folder
    with zipfile.ZipFile(folder / name) as archive:
        tensors = [each for each in archive.infolist() if "/data/" in each.filename]
    with (folder / name).open("r+b") as file:
        file.seek(max(tensors, key=lambda each: each.file_size).header_offset + 256)
        file.write(bytes(512))
    with pytest.raises(UserError, match="damaged"):
        dqn.load(folder) if "policy" in name else dqn.fit(resume=folder, steps=1600)


@pytest.mark.parametrize("capacity", [1200, 10**12])
@pytest.mark.parametrize("sampler", ["uniform", "prioritized"])
def test_a_replay_is_no_larger_than_the_run_and_grows_with_it(brief, sampler, capacity):
    settings = {
        "env.kwargs.max_episode_steps": 9,
        "env.wrappers": [{"_target_": "FrameStackObservation", "stack_size": 2}],
        "replay": {"capacity": capacity, "sampler": sampler, "beta": 1},
        "lr": {"schedule": "constant", "start": 1e-3},
        "epsilon.decay_steps": 500,
    }
    whole, part = brief(steps=1600, **settings), brief(steps=400, **settings)
    dqn.fit(resume=part.folder, steps=1600, quiet=True)
    assert torch.equal(weights(part.folder), weights(whole.folder))


def test_episodes_are_counted_across_a_resume(brief):
    folder = brief(Counter).folder
    dqn.fit(resume=folder, steps=1600, quiet=True)
    assert curves(folder)["episode/count"] == [(step, step / 5) for step in range(80, 1601, 80)]


def test_a_key_that_is_newer_than_the_run_is_no_difference(brief):
    folder = brief().folder
    config = yaml.safe_load((folder / "config.yaml").read_bytes())
    content = torch.load(folder / "checkpoint.pt")
    for stored in (config, content["config"]):
        del stored["env"]["preprocessing"], stored["munchausen"]["floor"]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save(content, folder / "checkpoint.pt")
    assert dqn.fit(resume=folder, steps=880, quiet=True).results[0]["steps"] == 880
