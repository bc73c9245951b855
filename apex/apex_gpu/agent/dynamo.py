"""Traces a call with Dynamo, apart from `torch.compile` and its caches."""

import collections
import contextlib
import logging
import time
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import convert_frame, eval_frame, pgo, symbolic_convert, utils
from torch._dynamo.variables import builder
from torch._dynamo.variables import torch as torch_variables
from torch._guards import CompileContext, CompileId, compile_context
from torch.fx.experimental.symbolic_shapes import free_symbols

from . import private
from .definitions import Definitions
from .dynamo_guards import Guards, MissingNames, guarding_more
from .errors import Refused, describe, raise_if_from_signal
from .program import Program
from .tensors import tensors_in

SETTINGS = {
    # Guards that Dynamo leaves out by default, for speed.
    "skip_nnmodule_hook_guards": False,
    "skip_no_tensor_aliasing_guards_on_parameters": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_guards_on_constant_func_defaults": False,
    "assume_dunder_attributes_remain_unchanged": False,
    "use_recursive_dict_tags_for_guards": False,
    "guard_nn_modules_using_dict_tags": False,
    # Rewrites that would launch other kernels than eager does.
    "specialize_float": True,
    "enable_dynamo_decompositions": False,
    "rewrite_assert_with_torch_assert": False,
    "trace_numpy": False,
    "capture_scalar_outputs": False,
    "capture_dynamic_output_shape_ops": False,
    "record_runtime_overhead": False,
}
LOGGERS = ("torch._dynamo", "torch._subclasses.fake_tensor", "torch.fx.experimental")

# What Dynamo has seen of each input's sizes. It makes those that changed dynamic.
SizeHistory = collections.defaultdict[Any, Any]


def new_size_history() -> SizeHistory:
    return collections.defaultdict(pgo.CodeState)


def never_compile(code: types.CodeType) -> None:
    eval_frame.skip_code(code)


def program_has_compiled() -> bool:
    return bool(convert_frame.input_codes.seen)


def before_program_compiles(action: Callable[[], None]) -> None:
    torch._dynamo.callback_handler.register_start_callback(lambda _: action())


class OutOfTime(BaseException):
    """Not an Exception, which Dynamo would catch."""


def drop_weak_references(attempts: dict[int, Any]) -> None:
    """swap_tensors() refuses a weight that has one."""
    while attempts:
        _, attempt = attempts.popitem()
        attempt.tracing_context.tensor_to_context.clear()
        for mode in (attempt.tracing_context.fake_mode, getattr(attempt, "_old_fake_mode", None)):
            convert_frame._clear_fake_mode_weakrefs(mode)


@contextlib.contextmanager
def tracing_as_eager(history: SizeHistory, deadline: float) -> Iterator[None]:
    answers = {
        question: answer and False
        for question, answer in torch_variables.tracing_state_functions().items()
    }
    # The agent never runs inside a capture.
    answers[torch.cuda.is_current_stream_capturing] = False
    handlers = torch_variables.TorchInGraphFunctionVariable._get_handlers()
    answering = dict.fromkeys(answers, handlers[torch.jit.is_tracing])
    step = symbolic_convert.InstructionTranslatorBase.step

    attempts: dict[int, Any] = {}

    def step_in_time(translator: Any) -> Any:
        if time.perf_counter() > deadline:
            raise OutOfTime
        attempts[id(translator.output)] = translator.output
        return step(translator)

    with contextlib.ExitStack() as stack:
        stack.callback(drop_weak_references, attempts)
        for owner, name, value in [
            (torch_variables, "tracing_state_functions", lambda: answers),
            (symbolic_convert.InstructionTranslatorBase, "step", step_in_time),
            (pgo, "_CODE_STATE", history),
            (convert_frame, "initial_global_state", convert_frame.GlobalStateGuard()),
            # It would leave an attribute on each weight, which is pickled with it.
            (builder.VariableBuilder, "mark_static_input", lambda *_, **__: None),
            (utils.get_metrics_context(), "_on_exit", lambda *_: None),
        ]:
            stack.enter_context(mock.patch.object(owner, name, value))
        stack.enter_context(mock.patch.dict(handlers, answering))
        for logger in map(logging.getLogger, LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        stack.enter_context(torch._dynamo.config.patch(SETTINGS))
        stack.enter_context(utils.get_metrics_context())
        stack.enter_context(utils.chromium_event_timed("apex"))
        stack.enter_context(
            compile_context(CompileContext(CompileId(frame_id=0, frame_compile_id=0)))
        )
        yield


@contextlib.contextmanager
def marked_dynamic(dimensions: list[tuple[Any, int]]) -> Iterator[None]:
    attributes = [(vars(tensor), dict(vars(tensor))) for tensor, _ in dimensions]
    try:
        for tensor, dimension in dimensions:
            torch._dynamo.maybe_mark_dynamic(tensor, dimension)
        yield
    finally:
        for now, before in attributes:
            now.clear()
            now.update(before)


def refusal_for(error: Exception) -> Refused:
    stack = getattr(error, "real_stack", None)
    own = [frame for frame in stack or () if not frame.filename.startswith(torch.__path__[0])]
    place = f"{own[-1].filename}:{own[-1].lineno}" if own else ""
    return Refused(f"Dynamo cannot trace it ({describe(error).partition(': ')[2]})", place)


def symbols_of(value: Any) -> set[Any]:
    symbolic = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    values = [each for each in private.leaves(value) if isinstance(each, symbolic)]
    return set(free_symbols(values))


def program_of(graph: Any) -> Program:
    inputs = graph.find_nodes(op="placeholder", sort=True)
    values = {node: node.meta.get("example_value") for node in graph.nodes}
    sizes = [
        (position, symbols_of(values[node]))
        for position, node in enumerate(inputs)
        if isinstance(values[node], torch.SymInt)
    ]
    symbols = {node: symbols_of(value) if sizes else set() for node, value in values.items()}
    return Program(
        graph,
        in_modules={
            position
            for position, node in enumerate(inputs)
            if node._dynamo_source.guard_source.is_unspecialized_nn_module()
        },
        without_tensors={node for node, value in values.items() if not tensors_in(value)},
        sizes_used={
            node: {position for position, own in sizes if own & symbols[node]} for node in values
        },
    )


class Trace:
    """Guards, the operations that a call runs while they hold, and code for the rest of the call.

    That code hands the operations' inputs to `run`, and then carries out Python's side effects.
    """

    def __init__(
        self,
        function: Any,
        variables: dict[str, Any],
        run: Callable[..., Any],
        history: SizeHistory,
        changing: list[tuple[Any, int]],
        deadline: float,
    ) -> None:
        code = function.__code__
        modules = []
        self.missing = MissingNames()

        def backend(module: Any, _: Any) -> Any:
            modules.append(module)
            return run

        try:
            with guarding_more(self.missing), tracing_as_eager(history, deadline):
                with marked_dynamic(changing):
                    output = convert_frame.compile_frame(
                        code,
                        function.__globals__,
                        variables,
                        function.__builtins__,
                        function.__closure__ or (),
                        backend,
                        one_graph=True,
                        restart_reasons=set(),
                        frame_state={},
                    )
                traced = output.tracer_output.output_graph
                with torch._guards.tracing(traced.tracing_context):
                    self.guards = Guards(code, traced)
        except OutOfTime:
            raise Refused("tracing it takes too long") from None
        except Exception as error:
            raise_if_from_signal(error)
            raise refusal_for(error) from None
        if not modules:
            raise Refused("Dynamo found no tensor operation in it")
        if traced.random_calls:
            raise Refused("it draws from Python's random generator")
        self.inlined = traced.traced_code[1:]
        self.inlined_ids = set(map(id, self.inlined))
        self.program = program_of(modules[0].graph)
        self.definitions = Definitions(self.guards.kinds, set(self.inlined))
        self.check_guards = self.guards.guard_manager.root.check
        self.code = output.bytecode
        # Dynamo has wrapped it, to keep `torch.compile` out.
        function.__globals__[modules[0].meta["backend_id"]] = run

    def accepts(self, variables: dict[str, Any]) -> bool:
        is_usable = not self.guards.is_stale and self.check_guards(variables)
        return bool(
            is_usable and self.definitions.are_unchanged() and self.missing.are_still_missing()
        )
