"""Programs that a careless replay would change. Most turn unusual only once they are replayed."""

import concurrent.futures
import contextlib
import copy
import io
import os
import pickle
import sys
import threading
import types
from unittest import mock

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from agent.harness import DEVICE
from agent.models import WIDTH, Net, Recurrent, WithFeatures, autocast, batch, gradients, update

STEPS, LATE = 7, 4
OFFSET = 0.5


def training(model, usual, unusual=None, others=()):
    for step in range(STEPS):
        yield (unusual if unusual and step in (LATE, LATE + 1) else usual)(batch())
        yield update(model, *others)


def learn(loss):
    loss.square().mean().backward()
    return loss


def inference(model, change, make_input=batch):
    with torch.no_grad():
        for step in range(LATE + 5):
            if step == LATE:
                change()
            yield model(make_input())


def plain_training():
    model = Net(dropout=0.3, norm=True)
    yield from training(model, lambda x: learn(model(x)))


def outputs_are_kept():
    with torch.inference_mode():
        model = Net()
        yield [model(batch()) for _ in range(STEPS)]


def gradients_accumulate():
    model = Net()
    for _ in range(STEPS):
        learn(model(batch()))
        yield gradients(model)


def two_calls_before_backward():
    model = Net(dropout=0.3)
    yield from training(model, lambda x: learn(model(x)), lambda x: learn(model(x) * model(x + 1)))


def result_changed_in_place():
    model = Net()
    yield from training(model, lambda x: learn(model(x).mul_(2).relu_()))


def asks_whether_compiled():
    class Asking(Net):
        def forward(self, x):
            capturing = DEVICE == "cuda" and torch.cuda.is_current_stream_capturing()
            self.heard = torch.compiler.is_compiling() or torch.jit.is_tracing() or capturing
            return super().forward(x)

    model = Asking()
    for value in inference(model, lambda: None):
        yield value, model.heard


def attribute_changes():
    model = Net()
    yield from inference(model, lambda: setattr(model, "scale", 2.5))


def global_changes():
    class Shifted(Net):
        def forward(self, x):
            return super().forward(x) + OFFSET

    globals()["OFFSET"] = 0.5
    yield from inference(Shifted(), lambda: globals().update(OFFSET=0.25))


def eval_is_called():
    model = Net(dropout=0.5, norm=True)
    yield from inference(model, model.eval)


def hook_added_late():
    model, seen = Net(), []

    def hook(module, inputs, output):
        seen.append(output)
        return output * 2

    yield from inference(model, lambda: model.first.register_forward_hook(hook))
    yield seen


def forward_is_patched():
    model = Net()
    yield from inference(model, lambda: setattr(model.first, "forward", torch.cos))


def method_is_patched():
    class Layer(nn.Linear):
        pass

    model = Net()
    model.first = Layer(WIDTH, WIDTH, device=DEVICE)
    yield from inference(model, lambda: setattr(Layer, "forward", lambda self, x: x.cos()))


def global_hook_added_late():
    with contextlib.ExitStack() as stack:
        register = torch.nn.modules.module.register_module_forward_hook
        yield from inference(Net(), lambda: stack.enter_context(register(lambda *x: x[2] * 2)))


def scaled_by(read, change):
    """A factor that is 1 for as long as `read` does not find it."""

    class Scaled(Net):
        def forward(self, x):
            try:
                return super().forward(x) * read(self)
            except (KeyError, AttributeError):
                return super().forward(x)

    model = Scaled()
    model.options, model.nested, model.zero = {}, ([1.0],), 0.0
    yield from inference(model, lambda: change(model))


def missing_key_appears():
    yield from scaled_by(lambda net: net.options["by"], lambda net: net.options.update(by=2.0))


def missing_attribute_appears():
    yield from scaled_by(lambda net: net.by, lambda net: setattr(net, "by", 2.0))


def missing_setting_appears():
    settings = types.ModuleType("settings")
    yield from scaled_by(
        lambda _: getattr(settings, "by", 1), lambda _: vars(settings).update(by=2)
    )


def environment_changes():
    with mock.patch.dict(os.environ):
        yield from scaled_by(
            lambda _: len(os.getenv("BY", "1")), lambda _: os.environ.update(BY="12")
        )


def builtin_is_shadowed():
    with mock.patch.dict(globals()):
        yield from scaled_by(lambda _: abs(-2.0), lambda _: globals().update(abs=float))


def list_in_a_tuple_changes():
    yield from scaled_by(lambda net: net.nested[0][0], lambda net: net.nested[0].insert(0, 2.0))


def zero_changes_its_sign():
    yield from scaled_by(lambda net: net.zero, lambda net: setattr(net, "zero", -0.0))


def default_argument_changes():
    def shift(x, by=1.0):
        return x + by

    class Shifted(Net):
        def forward(self, x):
            return shift(super().forward(x))

    yield from inference(Shifted(), lambda: setattr(shift, "__defaults__", (2.0,)))


def state_is_kept_in_attributes():
    class Stateful(Net):
        def forward(self, x):
            self.state = super().forward(x + self.state)
            self.log.append(self.state.sum())
            return self.state * 2

    model = Stateful()
    model.state, model.log = batch(), []
    with torch.no_grad():
        for _ in range(STEPS):
            yield model(batch()), model.state, model.log.pop()


def weight_data_is_replaced():
    model = Net()
    old = model.first.weight.data
    yield from inference(model, lambda: setattr(model.first.weight, "data", old + 1))


def weights_are_loaded():
    model = Net()
    yield from inference(model, lambda: model.load_state_dict(Net().state_dict(), assign=True))


def weights_are_swapped():
    model = Net()

    def swap():
        for mine, other in zip(model.parameters(), Net().parameters(), strict=True):
            torch.utils.swap_tensors(mine, other)

    yield from inference(model, swap)


def model_changes_dtype():
    model = Net()
    yield from inference(model, model.double, lambda: batch(dtype=model.first.weight.dtype))


def attention_backend_changes():
    class Attending(Net):
        def forward(self, x):
            heads = self.first(x).view(1, 1, -1, WIDTH)
            return functional.scaled_dot_product_attention(heads, heads, heads).sin()

    model = Attending()
    with torch.no_grad():
        yield [model(batch()) for _ in range(LATE)]
        with sdpa_kernel(SDPBackend.MATH):
            yield [model(batch()) for _ in range(LATE)]


def autocast_is_turned_on():
    model = Net()

    def mixed(x):
        with autocast():
            result = model(x)
        return learn(result)

    yield from training(model, lambda x: learn(model(x)), mixed)


def evaluation_in_one_autocast_region():
    model = Net()
    for _ in range(2):
        with torch.no_grad(), autocast():
            yield [model(batch()) for _ in range(STEPS)]
        model.first.weight.data.add_(1)


def seed_is_set_again():
    model = Net(dropout=0.5)
    for value in inference(model, lambda: torch.manual_seed(7)):
        yield value, torch.rand(3, device=DEVICE)


def weight_used_outside():
    model = Recurrent()
    weight = model.first.weight
    yield from training(model, lambda x: learn(model(x)), lambda x: learn(model(x) @ weight))


def weight_always_used_outside():
    model = Recurrent()
    yield from training(model, lambda x: learn(model(x) @ model.first.weight))


def input_used_outside():
    model, before = Recurrent(), nn.Linear(WIDTH, WIDTH, device=DEVICE)

    def residual(x):
        hidden = functional.linear(x, before.weight)
        return learn(model(hidden) * hidden)

    yield from training(model, residual, others=[before])


def in_autocast(model, compute):
    def step(x):
        with autocast():
            result = compute(x)
        return learn(result)

    return step


def cast_shared_by_two_calls():
    model = Net()
    twice = in_autocast(model, lambda x: model(x) * model(x + 1))
    yield from training(model, in_autocast(model, model), twice)


def cast_shared_with_later_code():
    model = Net()
    tied = in_autocast(model, lambda x: functional.linear(model(x), model.first.weight))
    yield from training(model, in_autocast(model, model), tied)


def graph_is_retained():
    model = Net(dropout=0.3, norm=True)

    def twice(x):
        result = model(x)
        result.square().mean().backward(retain_graph=True)
        return learn(result)

    yield from training(model, lambda x: learn(model(x)), twice)


def gradient_penalty():
    model = Recurrent()

    def penalized(x):
        result = model(x.requires_grad_())
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        return learn(result + result.cos() + slope)

    yield from training(model, lambda x: learn(model(x.requires_grad_())), penalized)


def gradient_has_another_layout():
    model = Net(dropout=0.3, norm=True)
    yield from training(model, lambda x: learn(model(x)), lambda x: model(x).sum().backward())


def features_get_a_hook():
    model, seen = WithFeatures(), []

    def hooked(x):
        features, loss = model(x)
        features.register_hook(lambda gradient: seen.append(gradient) or gradient * 2)
        del features
        return learn(loss)

    yield from training(model, lambda x: learn(model(x)[1]), hooked)
    yield seen


def features_retain_their_gradient():
    model = WithFeatures()

    def retained(x):
        features, loss = model(x)
        features.retain_grad()
        return learn(loss), features.grad

    yield from training(model, lambda x: learn(model(x)[1]), retained)


def gradient_of_features():
    model = WithFeatures()
    yield from training(
        model, lambda x: learn(model(x)[1]), lambda x: torch.autograd.grad(*model(x)[::-1])
    )


def hook_after_change_in_place():
    model, seen = Net(), []

    def hooked(x):
        result = model(x).relu_()
        result.register_hook(seen.append)
        return learn(result + 1)

    yield from training(model, hooked)
    yield seen


def weights_get_hooks():
    model = Net()
    for step in range(STEPS):
        if step == LATE:
            for weight in model.parameters():
                weight.register_hook(lambda gradient: gradient + torch.rand_like(gradient))
        yield learn(model(batch())), update(model)


def checkpointing():
    for reentrant in (False, True):
        model = Net(dropout=0.3)
        yield from training(
            model,
            lambda x, model=model: learn(model(x.requires_grad_())),
            lambda x, model=model, reentrant=reentrant: learn(
                checkpoint(model, x.requires_grad_(), use_reentrant=reentrant)
            ),
        )


def saved_tensors_are_offloaded():
    model = Net()

    def offloading(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
            return learn(model(x))

    yield from training(model, lambda x: learn(model(x)), offloading)


def error_of(action):
    try:
        action()
    except RuntimeError as error:
        return str(error)[:40]


def backward_twice_raises():
    model = Net()
    yield from training(
        model, lambda x: learn(model(x)), lambda x: error_of(lambda: learn(learn(model(x))))
    )


def weight_changed_before_backward_raises():
    model = Net()

    def too_early(x):
        result = model(x)
        model.second.weight.detach().add_(1)
        message = error_of(lambda: learn(result))
        model.zero_grad()
        return message

    yield from training(model, lambda x: learn(model(x)), too_early)


def saved_result_changed_before_backward_raises():
    class Bounded(Net):
        def forward(self, x):
            return super().forward(x).sigmoid()

    model = Bounded()
    yield from training(
        model, lambda x: learn(model(x)), lambda x: error_of(lambda: learn(model(x).mul_(2)))
    )


def wrong_shape_raises():
    model = Net()
    yield from inference(model, lambda: None)
    yield error_of(lambda: model(batch()[:, :3]))


def input_changed_before_unusual_backward():
    class Shifted(Net):
        def forward(self, x):
            return super().forward(x + 1)

    model = Shifted()

    def changed(x):
        result = model(x)
        x.zero_()
        result.square().mean().backward(retain_graph=True)

    yield from training(model, lambda x: learn(model(x)), changed)


def buffer_is_read_and_written():
    class Averaging(Net):
        def forward(self, x):
            self.mean.lerp_(x.mean(0), 0.5)
            return super().forward(x - self.mean)

    model = Averaging()
    model.register_buffer("mean", torch.zeros(WIDTH, device=DEVICE))
    for value in training(
        model, lambda x: learn(model(x)), lambda x: model(x).mean().backward(retain_graph=True)
    ):
        yield value, model.mean._version


def input_strides_change():
    class Both(Net):
        def forward(self, x):
            return super().forward(x), x.sin()

    model = Both()
    yield from inference(model, lambda: None)
    yield from inference(model, lambda: None, lambda: batch(WIDTH).t()[:8])
    yield from inference(model, lambda: None, lambda: batch(1).expand(8, -1))
    yield from inference(model, lambda: None, lambda: batch(9).flatten()[1:129].view(8, -1))


def input_overlaps_a_written_buffer():
    class Doubling(Net):
        def forward(self, x):
            self.total.mul_(2)
            return super().forward(x)

    model = Doubling()
    model.register_buffer("total", batch())
    yield from inference(model, lambda: None)
    yield from inference(model, lambda: None, lambda: model.total[:])


def results_share_memory():
    class Sliced(Net):
        def forward(self, x):
            whole = super().forward(x)
            return whole, whole[:, 1], whole.t()

    model = Sliced()
    for whole, column, turned in inference(model, lambda: None):
        column.zero_()
        yield whole, column, turned, column.storage_offset()


def model_is_copied_and_printed():
    model = Net()
    for _ in range(LATE):
        yield str(learn(model(batch())))
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    yield str(model), sorted(vars(model)), [sorted(vars(each)) for each in model.parameters()]
    yield b"apex" in pickle.dumps(model).lower()
    yield copy.deepcopy(model)(batch()), torch.jit.script(model.eval())(batch())


def program_compiles():
    model = Net()
    yield from inference(model, lambda: None)
    graphs = []
    compiled = torch.compile(
        lambda x: model(x) + 1, backend=lambda graph, _: graphs.append(graph) or graph
    )
    with torch.utils._python_dispatch._disable_current_modes():
        yield compiled(batch()), [len(each.graph.nodes) for each in graphs]
    torch._dynamo.reset()


def debugger_sees_each_line():
    model, lines = Net(), []
    yield from inference(model, lambda: None)

    def trace(frame, event, _):
        lines.append(frame.f_code.co_filename.endswith("linear.py"))

    with torch.no_grad():
        sys.settrace(trace)
        model(batch())
        sys.settrace(None)
    yield sum(lines)


def call_reads_a_value():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = Net(), Net()

        def forward(self, x):
            hidden = self.left(x)
            return self.right(hidden) if hidden.sum() > 0 else hidden.cos()

    model = Branching()
    for _ in range(2):
        yield from training(model, lambda x: learn(model(x)))


def call_prints():
    class Talking(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Net()

        def forward(self, x):
            print("called", file=file)
            return self.inner(x).cos()

    model, file = Talking(), io.StringIO()
    yield from inference(model, lambda: None)
    yield file.getvalue()


def plain_function():
    cell = nn.LSTMCell(WIDTH, WIDTH, device=DEVICE)

    def unroll(sequence, *, scale=2):
        hidden = memory = torch.zeros_like(sequence)
        for _ in range(3):
            gates = functional.linear(sequence + hidden, cell.weight_ih).chunk(4, 1)
            memory = gates[0].sigmoid() * memory + gates[1].tanh()
            hidden = gates[2].sigmoid() * memory.tanh()
        return hidden * scale

    yield from training(cell, lambda x: learn(unroll(x)))


def many_lengths():
    model = Net(dropout=0.2)
    for rows in [4, 6, 9, 5] * 4:
        yield learn(model(batch(rows))), update(model)


def growing_cache():
    class Decoder(Net):
        def forward(self, x, cache):
            query = super().forward(x)
            cache[0] = torch.cat([cache[0], query * 2])
            attended = (query @ cache[0].t()).softmax(-1) @ cache[0]
            return super().forward(attended)

    model, cache, token = Decoder(), [batch(2)], batch(1)
    with torch.no_grad():
        for _ in range(12):
            token = model(token, cache)
            yield token, cache[0]


def gradient_scaler():
    model, scaler = Net(), torch.amp.GradScaler(DEVICE, init_scale=2.0**22)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        with torch.autocast(DEVICE, torch.float16):
            loss = model(batch()).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        yield loss, scaler.get_scale(), [each.clone() for each in model.parameters()]


def optimizer_calls_the_model():
    model = Net(dropout=0.2)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(STEPS):
        optimizer.zero_grad()
        yield optimizer.step(lambda: learn(model(batch()))), gradients(model)


def two_models():
    first, second = Net(), Net(norm=True)
    for _ in range(STEPS):
        yield learn(second(first(batch()))), update(first, second)
        with torch.no_grad():
            yield first(batch(3))


def gradients_on_but_unused():
    model = Net()
    for _ in range(STEPS):
        yield model(batch()).detach()
    yield learn(model(batch())), update(model)


def deterministic_algorithms():
    """They make torch.empty() fill its memory."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield from plain_training()
        yield from convolution_and_attention()
    finally:
        torch.use_deterministic_algorithms(False)


def convolution_and_attention():
    class Mixed(Net):
        def forward(self, x):
            image = self.norm(self.convolution(x.view(2, 1, 8, 8))).relu()
            heads = image.view(2, 2, -1, WIDTH)
            return functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.1)

    model = Mixed()
    model.convolution = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1), nn.Conv2d(8, 8, 7, padding=3, groups=8)
    ).to(DEVICE)
    model.norm = nn.BatchNorm2d(8, device=DEVICE)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield from training(model, in_autocast(model, model))


def another_thread_uses_the_device():
    model, done, sums = Net(dropout=0.2), threading.Event(), set()

    def work():
        while not done.wait(0.001):
            sums.add(torch.ones(64, device=DEVICE).sum().item())
            if DEVICE == "cuda":
                torch.ones(4096).pin_memory()
                torch.cuda.synchronize()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        try:
            yield from training(model, lambda x: learn(model(x)))
        finally:
            done.set()
    yield working.result(), sums <= {64}


def profiler_sees_each_operation():
    model = Net()
    yield from inference(model, lambda: None)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.no_grad(), torch.profiler.profile(activities=activities) as profile:
        model(batch())
    yield sum(event.name == "aten::linear" for event in profile.events())


HELPERS = ("training", "learn", "inference", "in_autocast", "error_of", "scaled_by")
SCENES = {
    name: value
    for name, value in list(globals().items())
    if getattr(value, "__module__", "") == __name__ and name not in HELPERS
}
