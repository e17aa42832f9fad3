"""One seed's TensorBoard run: scalars, the config, HParams, the dashboard and a video."""

import contextlib
import os
import struct
import time
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from dqn.common.runs import atomic_write, flatten, write_errors

FINAL_SCORE = "final/return"
_PATTERN = "events.out.tfevents.*"
_UNUSED_FIELD = bytes([15 << 3 | 2])  # protobuf's key for field 15, with a length

# Section title -> chart title -> the tags that the chart draws together.
Dashboard = Mapping[str, Mapping[str, Sequence[str]]]


class EventLog:
    """Writes without a thread or a queue, so that `mark` knows exactly what is on the disk."""

    def __init__(self, folder: Path, keep: Mapping[str, int] | None = None) -> None:
        """`keep` is an earlier `mark`. Events after it go, as a resumed run writes them again."""
        self.folder = folder
        keep = keep or {}
        with write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for path in folder.glob(_PATTERN):
                if path.name not in keep:
                    path.unlink()
                else:
                    _cut_back(path, keep[path.name])
        # TensorBoard reads files in the order of their names, and never goes back in one.
        self.path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._write(Event(file_version="brain.Event:2"))

    def describe(self, config: Mapping[str, Any], dashboard: Dashboard) -> None:
        """Record the config as text and as HParams, and lay out the Custom Scalars tab."""
        lines = yaml.safe_dump(dict(config), sort_keys=False).splitlines()
        # Indented, so that Markdown shows it as code whatever it holds.
        self._summary(text_pb("config", "\n".join(f"    {line}" for line in lines)))
        values = {
            key: value if isinstance(value, bool | int | float) else str(value)
            for key, value in flatten(config).items()
        }
        # The column shows only a name's start, and TensorBoard merges trials of the same name.
        unique = zlib.crc32(os.fsencode(self.folder))
        trial = f"{self.folder.parent.name}/{self.folder.name} {unique:08x}"
        self._summary(hparams.hparams_pb(values, trial_id=trial))
        self._summary(_layout_summary(dashboard))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._summary(Summary(value=points), step)

    def text(self, step: int, tag: str, markdown: str) -> None:
        self._summary(text_pb(tag, markdown), step)

    def video(self, step: int, tag: str, gif: bytes) -> None:
        """TensorBoard has no videos, but its Images tab plays a GIF."""
        image = Summary.Image(encoded_image_string=gif, colorspace=3)
        image.width, image.height = struct.unpack_from("<HH", gif, 6)
        self._summary(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def mark(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self.folder.glob(_PATTERN)}

    def _summary(self, summary: Any, step: int = 0) -> None:
        self._write(Event(step=step, summary=summary))

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        with write_errors(self.path), self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def _cut_back(path: Path, size: int) -> None:
    """Also hide the HParams, as TensorBoard would keep to them and ignore the resumed run's."""
    with atomic_write(path) as file:
        content, start = path.read_bytes()[:size], 0
        for record in _records(content):
            end = start + len(record) + 16
            if SESSION_START_INFO_TAG.encode() in record:
                # The record keeps its length, which earlier marks count on. After the 9 bytes of
                # its time, the summary's field number becomes one that every reader skips.
                RecordWriter(file).write(record[:9] + _UNUSED_FIELD + record[10:])
            else:
                file.write(content[start:end])
            start = end


def read_scalars(folder: Path, tags: Collection[str]) -> dict[str, dict[int, float]]:
    """Tag -> step -> value, for those of `tags` that the folder's events hold."""
    found: dict[str, dict[int, float]] = {}
    for path in sorted(folder.glob(_PATTERN)):
        with contextlib.suppress(DecodeError):  # What precedes the damage is still good.
            for event in map(Event.FromString, _records(path.read_bytes())):
                for value in event.summary.value:
                    if value.tag in tags and value.HasField("simple_value"):
                        found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def _records(content: bytes) -> Iterator[bytes]:
    """TensorBoard's own reader works out checksums in Python, which is many times slower."""
    start = 12  # A record is 8 bytes of length, 4 of checksum, the event, and 4 more of checksum.
    while start <= len(content):
        end = start + struct.unpack_from("<Q", content, start - 12)[0]
        if end > len(content):  # The run is writing it now, or was killed as it did.
            return
        yield content[start:end]
        start = end + 4 + 12


def _layout_summary(dashboard: Dashboard) -> Any:
    layout = layout_pb2.Layout()
    for section, charts in dashboard.items():
        category = layout.category.add(title=section)
        for title, tags in charts.items():
            category.chart.add(title=title).multiline.tag.extend(f"^{tag}$" for tag in tags)
    # The plugin's own helper for this needs TensorFlow.
    value = Summary.Value(
        tag=metadata.CONFIG_SUMMARY_TAG,
        metadata=metadata.create_summary_metadata(),
        tensor=make_tensor_proto(layout.SerializeToString()),
    )
    return Summary(value=[value])
