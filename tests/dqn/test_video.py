import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import events, weights
from PIL import Image
from toy_envs import Counter, Masked

from dqn import UserError
from dqn.common import names
from dqn.common.events import EventLog
from dqn.envs.config import EnvConfig
from dqn.run import video


class Lamp(Counter):
    """Draws a tiny picture in floats, redder at each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def render(self):
        return np.tile([self.t / 5, 0, 1], (3, 5, 1))


def own(make):
    return EnvConfig(names.name_of(make))


def corners(frames):
    return np.array([frame.convert("RGB").getpixel((20, 160)) for frame in frames])


LAMP = [[51 * t, 0, 255] for t in range(5)]


def test_each_frame_shows_a_state_with_its_own_q_values(brief):
    policy = brief(Lamp).policy()
    episode = video.play(own(Lamp), policy, seed=0, steps=100)
    q = [moment.q for moment in episode.moments]
    np.testing.assert_allclose(q, policy.q_values(np.arange(5.0)[:, None]), rtol=1e-4)
    assert [moment.total for moment in episode.moments] == [1, 2, 3, 4, 5]
    assert corners(video.frames(episode)).tolist() == LAMP
    assert corners(video.frames(episode, every=3)).tolist() == [LAMP[1], LAMP[4]]
    assert len(video.play(own(Lamp), policy, seed=0, steps=2).moments) == 2


def test_an_mp4_holds_every_step_at_the_environments_rate(brief, tmp_path):
    av = pytest.importorskip("av")
    video.save(tmp_path / "a.mp4", own(Lamp), brief(Lamp).policy(), seed=0)
    with av.open(tmp_path / "a.mp4") as container:
        assert container.streams.video[0].average_rate == 10
        frames = [frame.to_image() for frame in container.decode(video=0)]
    np.testing.assert_allclose(corners(frames), LAMP, atol=8)


def test_tensorboard_gets_a_gif(brief, tmp_path):
    video.send(EventLog(tmp_path / "seed-0"), 800, own(Lamp), brief(Lamp).policy(), seed=0)
    *_, event = events(tmp_path)
    [value] = event.summary.value
    gif = Image.open(io.BytesIO(value.image.encoded_image_string))
    assert (event.step, value.tag, gif.n_frames) == (800, "eval/video", 5)
    assert (value.image.width, value.image.height) == gif.size
    gif.seek(3)
    np.testing.assert_allclose(corners([gif]), [LAMP[3]], atol=8)


def test_without_a_picture_the_panel_stands_alone_and_marks_the_legal_choice(brief):
    episode = video.play(own(Masked), brief(Masked).policy(), seed=0, steps=9)
    assert [np.isfinite(moment.q).tolist() for moment in episode.moments] == [[0, 1, 1], [1, 1, 0]]
    for moment, frame in zip(episode.moments, video.frames(episode), strict=True):
        assert frame.size == (video.PANEL_WIDTH, video.HEIGHT)
        is_blue = (np.asarray(frame) == (0, 0x72, 0xB2)).all(-1).any(1)
        assert is_blue[[76, 102, 128]].tolist() == [a == moment.q.argmax() for a in range(3)]


def test_a_single_step_with_hundreds_of_actions(brief, tmp_path):
    def make():
        env = Counter(rewards=(1,))
        env.action_space = spaces.MultiDiscrete([20, 20])
        return env

    video.save(tmp_path / "a.gif", own(make), brief(make).policy(), seed=0)
    assert Image.open(tmp_path / "a.gif").n_frames == 1


def test_a_missing_package_is_named():
    class NeedsPygame(Lamp):
        def render(self):
            raise gym.error.DependencyNotInstalled("pygame is not installed")

    with pytest.raises(UserError, match=r"pip install '\.\[video\]'"):
        video.require_picture(own(NeedsPygame))


def test_training_sends_a_video_and_learns_the_same(brief):
    plain, videoed = (
        brief(Lamp, num_seeds=2, **{"eval.video": wanted}) for wanted in (False, True)
    )
    tags = [value.tag for event in events(videoed.folder) for value in event.summary.value]
    assert tags.count("eval/video") == 1
    assert weights(plain.folder).equal(weights(videoed.folder))
