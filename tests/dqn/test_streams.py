"""A CUDA graph's streams, on the CPU: any order that a GPU may choose gives the same update."""

import contextlib
import random
from collections import deque
from types import SimpleNamespace

import pytest
import torch
from helpers import learned

from dqn.capture import cuda, tracing
from dqn.capture.pruning import pruned
from dqn.capture.recording import Region, convert, record, storages


class Stream:
    """Queues what it is given, as (position, None) to run or (None, position) to wait for."""

    def __init__(self, launched):
        self.queue, self.launched = deque(), launched

    def wait_event(self, position):
        self.queue.append((None, position))

    def record_event(self):
        self.queue.append((len(self.launched), None))
        self.launched.append(self)
        return len(self.launched) - 1

    def wait_stream(self, other):
        pass


class Shuffled:
    """Stands in for the tape, and runs the streams' kernels in a new order on each call."""

    streams_used = 0

    def __init__(self, graph, inputs):
        recorded, self.outputs, self.state = record(graph, inputs)
        self.operations = pruned(recorded, storages(convert(self.outputs, torch.Tensor, Region.of)))
        self.rng, launched = random.Random(0), []
        self.streams = [Stream(launched) for _ in range(cuda.STREAMS)]
        with cuda.putting_back(self.state):
            cuda._launch(self.operations, self.streams)
        Shuffled.streams_used = max(Shuffled.streams_used, len(set(launched)))

    def __call__(self):
        queues, done = [deque(stream.queue) for stream in self.streams], {None}
        while any(queues):
            position, _ = self.rng.choice([x for x in queues if x and x[0][1] in done]).popleft()
            if position is not None:
                self.run(self.operations[position])
                done.add(position)
        return self.outputs

    def run(self, operation):
        parts = [operation.args, operation.kwargs, operation.results]
        args, kwargs, homes = convert(parts, Region, lambda x: x.tensor(x.storage))
        result = operation.operator(*args, **kwargs)
        results = result if isinstance(result, tuple | list) else [result]
        for home, value in zip(homes, results, strict=False):
            if home is not None:
                home.copy_(value)


@pytest.mark.filterwarnings("error::dqn.capture.NotCaptured")
@pytest.mark.parametrize("case", ["rainbow", "pixels"])
def test_any_order_of_the_streams_learns_as_plain_pytorch(case, monkeypatch):
    fake = SimpleNamespace(current_stream=lambda: Stream([]), stream=contextlib.nullcontext)
    monkeypatch.setattr(cuda, "torch", SimpleNamespace(cuda=fake))
    monkeypatch.setattr(tracing, "Tape", Shuffled)
    plain, shuffled = (learned(case, "cpu", capture, updates=4) for capture in (False, True))
    torch.testing.assert_close(shuffled, plain, rtol=2e-3, atol=2e-4)
    assert Shuffled.streams_used > 2
