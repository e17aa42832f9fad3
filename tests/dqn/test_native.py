"""Each native kernel against the PyTorch operator that it replaces."""

import functools
import platform

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from dqn.capture import Captured, binding, native
from dqn.capture.native import machine
from dqn.capture.tape import Tape

CPU = torch.device("cpu")
aten = torch.ops.aten


class Taped:
    """A function on a tape, as one node of a graph, so that no time goes on tracing it."""

    def __init__(self, function):
        self.function, self.tape = function, None

    def __call__(self, *arrays):
        if self.tape is None:
            self.inputs = [torch.from_numpy(array.copy()) for array in arrays]
            graph = torch.fx.Graph()
            nodes = tuple(graph.placeholder(f"x{at}") for at in range(len(arrays)))
            graph.output(graph.call_function(self.flat, nodes))
            self.tape = Tape(torch.fx.GraphModule({}, graph), self.inputs)
        for tensor, array in zip(self.inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array))
        return pytree.tree_unflatten(self.tape(), self.structure)

    def flat(self, *inputs):
        outputs, self.structure = pytree.tree_flatten(self.function(*inputs))
        return outputs


def gradients(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    result = function(*inputs)
    return result.detach(), *torch.autograd.grad(result, inputs, result.detach().cos())


def adam(x, y, i, **options):
    tensors = [x.clone()], [y], [y * 0.3], [x * x]
    options = {"weight_decay": 0.0, "amsgrad": False, "maximize": False, **options}
    count, rate = i[0, 0, 0].float() + 1, y[0, 0, 0].abs()
    torch._fused_adam_(*tensors, [], [count], lr=rate, beta1=0.9, beta2=0.99, eps=0.1, **options)
    return tensors


def convolve(x, y, i, **options):
    """Three channels, and filters of 2 x 3 over images of at least 5 x 5."""
    images = torch.stack([x, y, x * y], 1)
    images = F.pad(images, (2, 2, 2, 2), value=0.5).contiguous(memory_format=torch.channels_last)
    weight = images[:1, :, 1:3, 1:4] * torch.arange(1.0, 19).view(18, 1, 1, 1) / 18
    weight = weight.contiguous(memory_format=torch.channels_last)
    return gradients(functools.partial(F.conv2d, **options), images, weight, weight[:, 0, 1, 1])


def whole_rows(i):
    """An index into the transposed matrices that is the same all along each row."""
    return i[:, 0, :, None].expand(-1, -1, i.shape[1])


def onednn(x, y, i):
    return torch.ops.mkldnn._linear_pointwise(x[0], y[0], None, "none", [], "")


# x and y are [seeds, rows, columns], and i holds column numbers in the same shape. Each case has
# forms that the kernel takes, and forms that it must leave to PyTorch.
OPERATORS = {
    "__rshift__": lambda x, y, i: ((i - 3) * 2**40 >> 31, i >> i % 5),
    "_fused_adam": lambda *a: (adam(*a), adam(*a, weight_decay=0.1), adam(*a, maximize=True)),
    "_linear_pointwise": onednn,
    "_log_softmax": lambda x, y, i: (x.log_softmax(-1), (x * 60).log_softmax(-1), x.log_softmax(1)),
    "_log_softmax_backward_data": lambda x, y, i: gradients(lambda x: x.log_softmax(-1), x),
    "_softmax": lambda x, y, i: (x.softmax(-1), (x * 60).softmax(2), x.softmax(0)),
    "_softmax_backward_data": lambda x, y, i: gradients(lambda x: x.softmax(-1), x),
    "_to_copy": lambda x, y, i: (x.long(), i.bool(), x.double(), x.bfloat16(), i.byte().float()),
    "abs": lambda x, y, i: (x.abs(), (-i).abs()),
    "add": lambda x, y, i: (x + y, x + y[:, :1], x + 2, i + 1, i + 0.5, x.add(y, alpha=3), x + i),
    "addcmul": lambda x, y, i: (x.addcmul(x, y[..., :1]), x.clone().addcmul_(x, y, value=2)),
    "addmm": lambda x, y, i: (
        F.linear(x[0], y[0], y[0, :, 0]),
        x[0, :, :1].addmm(x[0], y[0].T, beta=2),
    ),
    "amax": lambda x, y, i: (x.amax(1, True), x.amax(-1), x.amax(), i.amax(0)),
    "amin": lambda x, y, i: (x.amin(1), x.double().amin(-1, True)),
    "argmax": lambda x, y, i: (x.argmax(-1), i.float().argmax(1, True), i.argmax(-1), x.argmax()),
    "baddbmm": lambda x, y, i: (
        x[..., :1].baddbmm(x, y.mT),
        y[:, :1].baddbmm(x.mT, y),
        (x @ y.mT).baddbmm_(x, y.mT),
        y[:, :1].baddbmm(x.mT, y, alpha=2),
    ),
    "bitwise_and": lambda x, y, i: ((i - 3) & 2**40 - 2, i & (i + 1), (x > 0) & (y > 0)),
    "bitwise_xor": lambda x, y, i: (-i ^ (i + 1), (x > 0) ^ (y > 0)),
    "bmm": lambda x, y, i: (x @ y.mT, x.mT @ y, x[:, ::2] @ y.mT, x[:, :1].expand_as(x) @ y.mT),
    "cat": lambda x, y, i: (
        torch.cat([x, y[:, :1]], 1),
        torch.cat([x, i], -1),
        torch.cat([x, y[:0]]),
    ),
    "clamp": lambda x, y, i: (
        x.clamp(-1, 0.5),
        x.clamp(max=0),
        x.clamp(y),
        i.clamp(0.5),
        i.clamp(1),
    ),
    "clone": lambda x, y, i: (x.mT.contiguous(), (x > 0).clone(), i[..., ::2].clone()),
    "convolution": lambda *a: (convolve(*a), convolve(*a, padding=1), convolve(*a, dilation=2)),
    "convolution_backward": lambda *a: (convolve(*a, stride=2), convolve(*a, stride=(3, 1))),
    "copy": lambda x, y, i: (x.clone().copy_(y[:, :1]), x.clone().mT.copy_(i.mT)),
    "cumprod": lambda x, y, i: (x.tanh().cumprod(-1), (i > 0).cumprod(1)),
    "cumsum": lambda x, y, i: (x.cumsum(1), x.clone().cumsum_(-1), x.cumsum(0, dtype=torch.double)),
    "div": lambda x, y, i: (x / y, x / 3, i / 2, i / (i + 1), i.div(2, rounding_mode="floor")),
    "embedding": lambda x, y, i: (torch.embedding(x[0].T, i), torch.embedding(x[0].T, i.int())),
    "eq": lambda x, y, i: (x == y, i == 0, x == x),
    "exp": lambda x, y, i: (x.exp(), (x * 60).exp(), x.double().exp()),
    "fill": lambda x, y, i: (
        x.clone().fill_(2),
        i.clone()[..., 0].fill_(3),
        x.clone().fill_(y.max()),
    ),
    "floor": lambda x, y, i: (x.floor(), i.floor()),
    "floor_divide": lambda x, y, i: ((i - 9) // 4, i // -3, x // 2, i // (i + 1)),
    "gather": lambda x, y, i: (
        x.mT.contiguous().gather(1, whole_rows(i)),
        x.gather(2, i),
        x.gather(2, i[:, :1, :1]),
        x.mT.gather(1, i.mT),
    ),
    "ge": lambda x, y, i: (x >= y, i >= 1),
    "gt": lambda x, y, i: (x > y, x > 0, i > 0.5, x.clone().gt_(y), x > i, i > 1),
    "huber_loss": lambda x, y, i: (F.huber_loss(x, y, "none", 0.5), F.huber_loss(x, y)),
    "huber_loss_backward": lambda x, y, i: [
        gradients(functools.partial(F.huber_loss, reduction=how), x, y) for how in ("none", "mean")
    ],
    "index_select": lambda x, y, i: (
        x.view(-1, 1).index_select(0, i[0, 0]),
        x.index_select(2, i[0, 0]),
    ),
    "le": lambda x, y, i: (x <= y, i <= 1),
    "lerp": lambda x, y, i: (x.lerp(y, 0.1), x.lerp(y, 0.9), x.clone().lerp_(y, x.sigmoid())),
    "linalg_vector_norm": lambda x, y, i: [
        torch.linalg.vector_norm(x, *how) for how in ((2, 1), (2, 2, True), (1, 2), ())
    ],
    "log": lambda x, y, i: (x.log(), x.abs().log(), i.log()),
    "lt": lambda x, y, i: (x < y[:, :1], x < 0.1, i < 1),
    "masked_fill": lambda x, y, i: (x.masked_fill(y > 0, -1e30), i.masked_fill(y[:1] > 0, 7)),
    "max": lambda x, y, i: (
        *x.max(-1),
        x.max(1, True)[0],
        i.float().max(2)[1],
        x.max(),
        i.max(0)[0],
    ),
    "maximum": lambda x, y, i: (x.maximum(y), i.maximum(1 - i)),
    "mean": lambda x, y, i: (x.mean(1, True), x.mean(), torch.stack([x, y], 2).mean(2, True)),
    "minimum": lambda x, y, i: x.minimum(y[:1]),
    "mm": lambda x, y, i: (x[0] @ y[0].T, x[0].T @ y[0]),
    "mse_loss": lambda x, y, i: (F.mse_loss(x, y, reduction="none"), F.mse_loss(x, y)),
    "mse_loss_backward": lambda x, y, i: [
        gradients(functools.partial(F.mse_loss, reduction=how), x, y) for how in ("none", "mean")
    ],
    "mul": lambda x, y, i: (x * y, x * (y > 0), (x > 0) * (y > 0), x.clone().mul_(y), i * 2),
    "nan_to_num": lambda x, y, i: (
        x.log().nan_to_num(),
        (x / i).nan_to_num(1.0),
        (x / i).nan_to_num(1, 2),
        i.nan_to_num(),
    ),
    "native_layer_norm": lambda x, y, i: [
        F.layer_norm(x, x.shape[-1:], weight) for weight in (None, y[0, 0])
    ],
    "native_layer_norm_backward": lambda x, y, i: gradients(
        lambda x: F.layer_norm(x, x.shape[-1:], eps=0.1), x
    ),
    "ne": lambda x, y, i: (x != y, i != 0),
    "neg": lambda x, y, i: (-x, -i),
    "new_zeros": lambda x, y, i: x.new_zeros(x.shape).add_(y),
    "pow": lambda x, y, i: (
        x.square(),
        x**3,
        2**x,
        x.abs() ** y,
        i**2,
        x**1,
        x**0.5,
        x.double() ** 0.3,
        0.9 ** y.double(),
        x.double() ** i,
        i**0.5,
    ),
    "reciprocal": lambda x, y, i: x.reciprocal(),
    "relu": lambda x, y, i: (x.relu(), x.clone().relu_()),
    "remainder": lambda x, y, i: ((i - 3) % 4, i % -3, x % 2, 5 % (i + 1)),
    "rsub": lambda x, y, i: (1 - x, 1 - i, 0.5 - i, torch.rsub(x, 1, alpha=2)),
    "scatter": lambda x, y, i: (x.scatter(2, i[..., :1], y), x.clone().scatter_(2, i, 1.0)),
    "scatter_add": lambda x, y, i: (
        x.mT.contiguous().scatter_add(1, whole_rows(i), y.mT.contiguous()),
        x.scatter_add(2, i, y),
        x.clone().scatter_add_(2, i[:1], y),
    ),
    "searchsorted": lambda x, y, i: (
        torch.searchsorted(x.abs().cumsum(-1), y * 9),
        torch.searchsorted(i.cumsum(-1), i * 3, right=True),
        torch.searchsorted(i.cumsum(-1), i * 3),
        torch.searchsorted(x[0, 0].abs().cumsum(0), y),
    ),
    "select_backward": lambda x, y, i: gradients(lambda x: x[:, -1, 0], x),
    "sigmoid": lambda x, y, i: (x.sigmoid(), (x * 60).sigmoid(), i.sigmoid()),
    "sigmoid_backward": lambda x, y, i: gradients(torch.sigmoid, x),
    "sign": lambda x, y, i: (x.sign(), (i - 1).sign()),
    "silu": lambda x, y, i: (F.silu(x), F.silu(x * 60)),
    "silu_backward": lambda x, y, i: gradients(F.silu, x * 3),
    "slice_backward": lambda x, y, i: gradients(lambda x: x[:, ::2, -3:], x),
    "smooth_l1_loss": lambda x, y, i: [
        F.smooth_l1_loss(x, y, reduction=how, beta=0.5) for how in ("none", "mean")
    ],
    "smooth_l1_loss_backward": lambda x, y, i: [
        gradients(functools.partial(F.smooth_l1_loss, reduction=how, beta=0.5), x, y)
        for how in ("none", "mean")
    ],
    "sqrt": lambda x, y, i: (x.sqrt(), i.sqrt()),
    "stack": lambda x, y, i: (torch.stack([x, y]), torch.stack([x, y.double()], -1)),
    "sub": lambda x, y, i: (x - y, x - y.double(), x.clone().sub_(y.double())),
    "sum": lambda x, y, i: (x.sum(1, True), x.sum(-1), x.sum(0), x.sum((1, 2)), x.sum(), i.sum(2)),
    "tanh": lambda x, y, i: (x.tanh(), (x * 60).tanh(), x.double().tanh()),
    "tanh_backward": lambda x, y, i: gradients(torch.tanh, x),
    "threshold_backward": lambda x, y, i: gradients(torch.relu, x),
    "where": lambda x, y, i: (torch.where(x > 0, x, y[:1]), torch.where(i > 0, x, 1.0)),
    "zero": lambda x, y, i: (z := x.clone(), z[:, ::2].zero_())[0],
    "zeros": lambda x, y, i: torch.zeros(x.shape).add_(y),
    "zeros_like": lambda x, y, i: torch.zeros_like(i).add_(i),
}
if not torch.backends.mkldnn.is_available():
    OPERATORS["_linear_pointwise"] = None


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def inputs(shape, seed):
    generator = np.random.default_rng(seed)
    x, y = generator.standard_normal((2, *shape), np.float32)
    return x, y, generator.integers(shape[2], size=shape)


def check(name, shape):
    """Returns whether the operator's kernel ran. The recording has other values than the call."""
    if OPERATORS[name] is None:
        pytest.skip("needs oneDNN")
    captured, taken = Taped(OPERATORS[name]), set()

    def spy(name, *arguments):
        if kernel := native.kernel_for(name, *arguments):
            taken.update([name, name.removesuffix("_")])
        return kernel

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binding, "kernel_for", spy)
        captured(*inputs(shape, 0))
    arrays = inputs(shape, 1)
    expected = OPERATORS[name](*map(torch.from_numpy, arrays))
    slack = 2e-3 if "convolution" in name else 2e-5  # Its gradients sum thousands of terms.
    torch.testing.assert_close(captured(*arrays), expected, rtol=2e-5, atol=slack, equal_nan=True)
    return name in taken


def test_every_kernel_has_a_case():
    assert set(OPERATORS) == set(native.KERNELS)


@pytest.mark.parametrize("name", OPERATORS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(shape=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 70)))
@example(shape=(2, 13, 37))
def test_a_kernel_equals_its_operator(name, shape):
    assert check(name, shape) or 1 in shape


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("processor", [("x86-64", ""), ("x86-64", "+avx2,+fma")])
def test_the_kernels_of_older_processors(processor, monkeypatch):
    if processor[1] and machine.this_machine().vector_bytes < 32:
        pytest.skip("needs AVX2")
    machine.this_machine()
    older = machine.Machine(*processor)
    for module in (binding, native):
        monkeypatch.setattr(module, "this_machine", lambda: older)
    assert all(check(name, (2, 13, 37)) for name, case in OPERATORS.items() if case)


@pytest.mark.parametrize(
    "name",
    """abs add amax amin argmax clamp div exp gt lt maximum minimum ne relu sign silu sqrt sum
    threshold_backward _log_softmax _softmax eq ge le log max nan_to_num pow sigmoid
    tanh""".split(),  # noqa: SIM905
)
def test_infinities_and_nan_spread_as_in_pytorch(name):
    x, y, i = inputs((2, 9, 19), 0)
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, 88.0, -88.0, 1e30]
    x[0, :, :9], y[0, :, :9] = np.meshgrid(special, special)
    expected = OPERATORS[name](*map(torch.from_numpy, (x, y, i)))
    torch.testing.assert_close(Taped(OPERATORS[name])(x, y, i), expected, equal_nan=True)


def test_exp_is_within_two_roundings_over_its_whole_range():
    x = np.linspace(-87, 88.7, 200_001, dtype=np.float32)
    result = Taped(torch.exp)(x).numpy()
    np.testing.assert_allclose(result, np.exp(x.astype(float)), rtol=2**-23)


@pytest.mark.parametrize("name", ["log", "tanh"])
def test_log_and_tanh_are_within_a_few_roundings_over_their_whole_range(name):
    x = np.concatenate([np.logspace(-44, 38, 100_001), np.linspace(0.1, 3, 100_001)], dtype="f")
    result = Taped(getattr(torch, name))(x).numpy()
    np.testing.assert_allclose(result, getattr(np, name)(x.astype(float)), rtol=2**-21)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(1, 700, 301), (9, 523, 400), (40, 450, 450)])
def test_products_too_large_for_the_cache(shape, transposed):
    def product(bias, x, w):
        return torch.baddbmm(bias, x, w.mT.contiguous().mT if transposed else w)

    rows, terms, columns = shape
    draw = np.random.default_rng(0).standard_normal
    bias, x, w = (
        draw((2, *s), np.float32) for s in ((1, columns), (rows, terms), (terms, columns))
    )
    result = Taped(product)(bias, x, w)
    np.testing.assert_allclose(result, bias + x.astype(float) @ w, atol=2e-4)


@pytest.mark.parametrize("name", ["embedding", "gather", "index_select", "scatter", "scatter_add"])
@pytest.mark.parametrize("bad", [-1, 30, 2**40])
def test_an_index_out_of_range_is_an_error(name, bad):
    captured, (x, y, i) = Taped(OPERATORS[name]), inputs((2, 3, 5), 0)
    captured(x, y, i)
    i[0, 0, 0] = bad
    with pytest.raises(IndexError, match="capture=false shows where"):
        captured(x, y, i)


def test_a_seed_rounds_alike_alone_and_among_others():
    def function(x, y):
        hidden = F.silu(F.layer_norm(x @ y.mT, x.shape[1:2]))
        return hidden.sum(1), hidden.mean(2), torch.linalg.vector_norm(x.flatten(1), dim=1)

    x, y, _ = inputs((50, 37, 21), 0)
    together = Taped(function)(x, y)
    for seed in (0, 17, 49):
        alone = Taped(function)(x[seed : seed + 1], y[seed : seed + 1])
        torch.testing.assert_close(
            alone, tuple(z[seed : seed + 1] for z in together), rtol=0, atol=0
        )


def test_a_result_overwrites_an_input_only_where_that_is_safe():
    def function(x):
        y = x * 2
        return ((y + y.T) * 3).relu().sum(0), (x + 1).double().sum(1)

    x = np.random.default_rng(0).standard_normal((20, 20), np.float32)
    torch.testing.assert_close(Taped(function)(x), function(torch.from_numpy(x)))


def test_large_operators_keep_pytorchs_threads():
    x = torch.zeros(binding.SMALL + 1)
    for threads, is_native in ((1, True), (2, False)):
        torch.set_num_threads(threads)
        [bound] = binding.bind(aten.relu.default, [x], {}, [x.clone()])
        assert isinstance(bound.run, native.Kernel) == is_native


@pytest.mark.parametrize(("shape", "axis"), [((10**6, 2), 0), ((2, 10**7), 1)])
def test_a_long_sum_does_not_drift(shape, axis):
    result = Taped(lambda x: x.mean(axis))(np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(result, 0.1, rtol=1e-6)


def test_kernels_follow_a_tensor_whose_memory_moves():
    weights, x = torch.ones(100_000), np.full(1, 2, np.float32)
    captured = Captured(lambda x: x * weights, CPU)
    captured(x)
    weights.share_memory_().fill_(3)
    assert captured(x).unique().tolist() == [6]


def test_a_users_operator_does_not_pass_for_pytorchs():
    with torch.library._scoped_library("mine", "DEF") as library:
        library.define("relu(Tensor x) -> Tensor")
        library.impl("relu", lambda x: x.flip(0), "CPU")
        captured = Taped(lambda x: torch.ops.mine.relu(x * 2))
        assert captured(np.array([-1, 2], np.float32)).tolist() == [4, -2]


def from_its_own_column(x):
    x = x * 1
    x -= x[:, :1]
    return x


@pytest.mark.parametrize(
    "function",
    [
        from_its_own_column,
        lambda x: x.masked_fill(x > 0, float("nan")),
        lambda x: x.clamp(0, float("nan")),
        lambda x: x.clone().fill_(1 + 0j),
        lambda x: x.sum().to(torch.uint8).to(torch.uint16) + x.long(),
        lambda x: x.repeat(200, 200).T.contiguous().argmax(1),
    ],
)
def test_rare_forms_agree_with_pytorch_call_after_call(function):
    captured = Taped(function)
    for x in np.random.default_rng(0).standard_normal((9, 3, 4), np.float32):
        torch.testing.assert_close(captured(x), function(torch.from_numpy(x)), equal_nan=True)
