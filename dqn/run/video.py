"""A video of one greedy episode, with the Q-values beside the picture. It needs no display."""

import contextlib
import io
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dqn.common import names
from dqn.common.errors import require
from dqn.common.events import EventLog
from dqn.common.extras import missing_extra, require_extra
from dqn.common.runs import atomic_write
from dqn.envs.batch import EnvBatch
from dqn.envs.config import EnvConfig
from dqn.envs.make import env_factory
from dqn.envs.spaces import Interface
from dqn.networks.memory import Memory
from dqn.run.policy import Policy

TAG = "eval/video"
MOST_STEPS = 1000
HEIGHT, PANEL_WIDTH, MOST_PICTURE_WIDTH = 320, 320, 800  # pixels
MOST_ROWS = 9  # of actions. Where there are more, each frame lists its best.
MOST_GIF_RATE = 20  # frames a second, as each one costs a GIF far more than an MP4
INK, FAINT, RULE, ACCENT = "#1d2125", "#6a737d", "#dfe2e5", "#0072b2"


class Moment(NamedTuple):
    picture: bytes  # compressed, as a thousand would fill half a gigabyte
    q: np.ndarray  # -inf where masked
    total: float  # the return, with this step's reward


@dataclass
class Episode:
    moments: list[Moment]
    picture_width: int  # 0 where the environment draws nothing
    action_names: list[str]
    rate: float  # steps a second


def save(path: Path, env: EnvConfig, policy: Policy, seed: int, steps: int = MOST_STEPS) -> None:
    """Write an .mp4 or a .gif."""
    if path.suffix != ".gif":
        require_extra("video", "an MP4")
    episode = play(env, policy, seed, steps)
    with atomic_write(path) as file:
        (write_gif if path.suffix == ".gif" else write_mp4)(file, episode)


def send(log: EventLog, step: int, env: EnvConfig, policy: Policy, seed: int) -> None:
    """Show a video in TensorBoard's Images tab."""
    gif = io.BytesIO()
    write_gif(gif, play(env, policy, seed, MOST_STEPS))
    log.video(step, TAG, gif.getvalue())


def require_picture(env: EnvConfig) -> None:
    """Refuse before training, rather than after it, if drawing needs a missing package."""
    with _drawing_env(env) as made:
        made.reset(seed=0)
        _picture(made)


def play(env: EnvConfig, policy: Policy, seed: int, steps: int) -> Episode:
    def make() -> gym.Env:
        return policy.freeze_statistics(_drawing_env(env))

    envs = EnvBatch(make, policy.interface, [seed], [seed], resumable=False)
    with contextlib.closing(envs):
        made, moments, total, width = envs.envs[0].env, [], 0.0, 0
        memory = Memory(policy.q, 1)
        for _ in range(steps):
            q = policy.q.in_env_units(memory.q_values(envs.observation))[0, 0]
            pixels = b""
            if picture := _picture(made):
                width = width or _even(
                    min(picture.width * HEIGHT / picture.height, MOST_PICTURE_WIDTH)
                )
                pixels = zlib.compress(_fitted(picture, width).tobytes(), 1)
            step = envs.step(action := q.argmax(keepdims=True))
            memory.advance(action)
            total += step.reward[0]
            moments.append(Moment(pixels, q, total))
            if step.terminated[0] or step.truncated[0]:
                break
        # Atari's rate counts frames, of which the wrapper's step takes several.
        skip = made.get_wrapper_attr("frame_skip") if made.has_wrapper_attr("frame_skip") else 1
        rate = (made.metadata.get("render_fps") or 10 * skip) / skip
        return Episode(moments, width, _action_names(made, policy.interface), rate)


def _drawing_env(config: EnvConfig) -> gym.Env:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame then opens no window,
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # and no sound card.
    env = env_factory(config)()
    if "rgb_array" not in env.metadata.get("render_modes", ()) or env.render_mode == "rgb_array":
        return env
    if names.was_passed(config.id):  # A function of the user's may take no render_mode.
        env.unwrapped.render_mode = "rgb_array"
        return env
    env.close()
    return env_factory(replace(config, kwargs=config.kwargs | {"render_mode": "rgb_array"}))()


def _picture(env: gym.Env) -> Image.Image | None:
    if env.render_mode != "rgb_array":
        return None
    try:
        pixels = np.asarray(env.render())
    except gym.error.DependencyNotInstalled as error:
        raise missing_extra("video", f"drawing this environment ({error})") from error
    require(pixels.ndim in (2, 3), "the environment's render() gave no picture")
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = pixels * 255
    return Image.fromarray(pixels.astype(np.uint8)).convert("RGB")


def _fitted(picture: Image.Image, width: int) -> Image.Image:
    scale = min(width / picture.width, HEIGHT / picture.height)
    size = (max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))
    smoothing = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.HAMMING
    canvas = Image.new("RGB", (width, HEIGHT), "white")
    canvas.paste(picture.resize(size, smoothing), ((width - size[0]) // 2, (HEIGHT - size[1]) // 2))
    return canvas


def _even(size: float) -> int:
    """H.264 needs even sides."""
    return 2 * math.ceil(size / 2)


def _action_names(env: gym.Env, interface: Interface) -> list[str]:
    count = interface.actions.count
    if env.has_wrapper_attr("get_action_meanings"):
        meanings = env.get_wrapper_attr("get_action_meanings")()
        if len(meanings) == count:  # A wrapper may have changed the actions.
            return [" ".join(str(meaning).lower().split()) for meaning in meanings]
    actions = interface.actions.to_env(np.arange(count))
    return [f"action {each}" if actions.ndim == 1 else str(each.ravel()) for each in actions]


def frames(episode: Episode, every: int = 1) -> Iterator[Image.Image]:
    """Counts back from the last step, so that the video ends on the episode's return."""
    panel, width = _Panel(episode), episode.picture_width
    for index in range((len(episode.moments) - 1) % every, len(episode.moments), every):
        frame = Image.new("RGB", (width + PANEL_WIDTH, HEIGHT))
        if width:
            pixels = zlib.decompress(episode.moments[index].picture)
            frame.paste(Image.frombytes("RGB", (width, HEIGHT), pixels))
        frame.paste(panel.draw(index), (width, 0))
        yield frame


class _Panel:
    """Each action's Q-value now, above the course of the greatest. The scales stay fixed."""

    LEFT, RIGHT = 16, PANEL_WIDTH - 16

    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        q = np.array([moment.q for moment in episode.moments], float)
        legal = q[np.isfinite(q)]
        self.shares = (q - legal.min()) / (np.ptp(legal) or 1)
        self.window = 2 * (len(q) // 150) or 1  # A long episode's zigzag would fill the chart.
        padded = np.pad(q.max(axis=1), (self.window - 1, 0), "edge")
        self.greatest = np.convolve(padded, np.ones(self.window) / self.window, "valid")
        # Enough digits that the best two actions usually read differently.
        best = np.sort(q)[:, -2:]
        gaps = [gap for gap in best[:, -1] - best[:, 0] if 0 < gap < np.inf]
        size = np.abs(legal).max() or 1
        digits = math.ceil(math.log10(size / np.median(gaps))) + 1 if gaps else 3
        self.digits = min(max(digits, 3), 5)
        self.font, self.large = ImageFont.load_default(13), ImageFont.load_default(16)

    def draw(self, index: int) -> Image.Image:
        image = Image.new("RGB", (PANEL_WIDTH, HEIGHT), "white")
        pen, moment = ImageDraw.Draw(image), self.episode.moments[index]
        pen.line([(0, 0), (0, HEIGHT)], RULE)
        pen.text((self.LEFT, 22), f"Step {index + 1}", INK, self.large, "lm")
        pen.text((self.RIGHT, 22), f"Return {moment.total:.6g}", INK, self.large, "rm")
        pen.text((self.LEFT, 52), "Q-values, with the action taken in blue", FAINT, self.font, "lm")
        actions = np.sort(np.argsort(-moment.q, kind="stable")[:MOST_ROWS]).tolist()
        spacing = min(26, 162 // len(actions))
        for row, action in enumerate(actions):
            self._action(pen, 76 + row * spacing, index, action)
        self._course(pen, 84 + len(actions) * spacing, index)
        return image

    def _action(self, pen: ImageDraw.ImageDraw, y: int, index: int, action: int) -> None:
        q, (start, end) = self.episode.moments[index].q, (104, self.RIGHT - 66)
        color = ACCENT if action == q.argmax() else FAINT
        pen.text((self.LEFT, y), self.episode.action_names[action][:13], color, self.font, "lm")
        pen.line([(start, y), (end, y)], RULE, 2)
        if np.isfinite(q[action]):
            x = start + self.shares[index, action] * (end - start)
            pen.ellipse([x - 6, y - 6, x + 6, y + 6], color)
        text = self._number(q[action]) if np.isfinite(q[action]) else "masked"
        pen.text((self.RIGHT, y), text, color, self.font, "rm")

    def _course(self, pen: ImageDraw.ImageDraw, y: int, index: int) -> None:
        left, top, bottom = self.LEFT + 54, y + 20, HEIGHT - 16
        title = "Greatest Q-value over the episode" + ", smoothed" * (self.window > 1)
        pen.text((self.LEFT, y), title, FAINT, self.font, "lm")
        low, high = self.greatest.min(), self.greatest.max()
        for level, value in ((top, high), (bottom, low)):
            pen.line([(left, level), (self.RIGHT, level)], RULE)
            pen.text((left - 6, level), self._number(value), FAINT, self.font, "rm")
        xs = np.linspace(left, self.RIGHT, len(self.shares))[: index + 1]
        ys = bottom - (self.greatest[: index + 1] - low) / (high - low or 1) * (bottom - top)
        pen.line(np.stack([xs, ys], axis=1).ravel().tolist(), ACCENT)
        pen.ellipse([xs[-1] - 3, ys[-1] - 3, xs[-1] + 3, ys[-1] + 3], ACCENT)

    def _number(self, value: float) -> str:
        return f"{value:#.{self.digits}g}".rstrip(".")


def write_mp4(file: IO[bytes], episode: Episode) -> None:
    import av

    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264",
            max(round(episode.rate), 1),
            {"preset": "veryfast"},
            width=episode.picture_width + PANEL_WIDTH,
            height=HEIGHT,
            pix_fmt="yuv420p",  # the one that every player has
        )
        for frame in frames(episode):
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def write_gif(file: IO[bytes], episode: Episode) -> None:
    every = math.ceil(episode.rate / MOST_GIF_RATE)
    # With one palette for the whole video, a frame stores only what has changed.
    palette = _palette(list(frames(episode, math.ceil(len(episode.moments) / 8))))
    first, *rest = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in frames(episode, every)
    )
    milliseconds = [round(1000 * every / episode.rate)] * len(rest) + [1500]
    duration = milliseconds if rest else milliseconds[0]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def _palette(samples: Sequence[Image.Image]) -> Image.Image:
    strip = Image.fromarray(np.concatenate([np.asarray(sample) for sample in samples]))
    return strip.quantize(64, Image.Quantize.MAXCOVERAGE)
