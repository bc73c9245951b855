"""Takes each guard away, to show that its scene would notice."""

import contextlib

import pytest
import torch

from agent import scenes
from agent.harness import differences, run
from apex_gpu.agent import agent, dynamo, memory, private, tensors
from apex_gpu.agent.definitions import Definitions
from apex_gpu.agent.engine import Engine, Request
from apex_gpu.agent.modes import Modes
from apex_gpu.agent.replayed_call import ReplayedCall
from apex_gpu.agent.site import Site
from apex_gpu.agent.traced import Traced
from apex_gpu.agent.variant import Variant

pytestmark = pytest.mark.slow


def returning(value):
    return lambda *_, **__: value


def first_case(variant, inputs, case_for=Variant.case_for):
    return next(iter(variant.cases.values()), None) or case_for(variant, inputs)


def not_copying(copy_out):
    return [each.detach() for each in copy_out.sources]


def dynamo_default(setting):
    return dynamo, "SETTINGS", {k: v for k, v in dynamo.SETTINGS.items() if k != setting}


def marking_weights(history, deadline, tracing=dynamo.tracing_as_eager):
    builder = torch._dynamo.variables.builder.VariableBuilder
    mark = builder.mark_static_input
    stack = contextlib.ExitStack()
    stack.enter_context(tracing(history, deadline))
    builder.mark_static_input = mark
    return stack


def answering_as_dynamo(history, deadline, tracing=dynamo.tracing_as_eager):
    answers = dynamo.torch_variables.tracing_state_functions
    stack = contextlib.ExitStack()
    stack.enter_context(tracing(history, deadline))
    dynamo.torch_variables.tracing_state_functions = answers
    return stack


NO_ODDITIES = ReplayedCall, "oddity", returning("")
NO_CASES = Variant, "case_for", first_case
NO_PYTHON_GUARDS = Site, "accepts", returning(True)
ONLY_DYNAMOS = dynamo, "guarding_more", returning(contextlib.nullcontext())
NO_REQUESTS = Request, "oddity", returning("")

SABOTAGE = {
    "outputs_are_kept": (tensors.CopyOut, "allocate", not_copying),
    "two_calls_before_backward": (memory.Pool, "is_free", returning(True)),
    "asks_whether_compiled": (dynamo, "tracing_as_eager", answering_as_dynamo),
    "attribute_changes": NO_PYTHON_GUARDS,
    "global_changes": NO_PYTHON_GUARDS,
    "eval_is_called": NO_PYTHON_GUARDS,
    "forward_is_patched": NO_PYTHON_GUARDS,
    "input_strides_change": NO_PYTHON_GUARDS,
    "hook_added_late": dynamo_default("skip_nnmodule_hook_guards"),
    "default_argument_changes": NO_PYTHON_GUARDS,
    "method_is_patched": (Definitions, "are_unchanged", returning(True)),
    "global_hook_added_late": (Definitions, "are_unchanged", returning(True)),
    "missing_key_appears": ONLY_DYNAMOS,
    "missing_attribute_appears": ONLY_DYNAMOS,
    "missing_setting_appears": ONLY_DYNAMOS,
    "environment_changes": ONLY_DYNAMOS,
    "builtin_is_shadowed": ONLY_DYNAMOS,
    "list_in_a_tuple_changes": ONLY_DYNAMOS,
    "zero_changes_its_sign": ONLY_DYNAMOS,
    "weight_data_is_replaced": NO_CASES,
    "attention_backend_changes": (Modes, "read", returning(()), Modes, "write", returning(0)),
    "seed_is_set_again": (Traced, "leaving_no_trace", returning(contextlib.nullcontext())),
    "plain_training": (Traced, "undone", lambda self, inputs: self.leaving_no_trace()),
    "weight_used_outside": NO_ODDITIES,
    "input_used_outside": (Traced, "kept_apart", returning(set()), *NO_ODDITIES),
    "cast_shared_by_two_calls": (ReplayedCall, "shares_cast_with", returning(False)),
    "cast_shared_with_later_code": (ReplayedCall, "shares_cast_with", returning(False)),
    "graph_is_retained": NO_REQUESTS,
    "gradient_penalty": NO_REQUESTS,
    "gradient_of_features": (Engine, "needs_eager_nodes", returning(False)),
    "features_get_a_hook": NO_ODDITIES,
    "features_retain_their_gradient": NO_ODDITIES,
    "weights_get_hooks": (private, "have_gradient_hooks", returning(False)),
    "saved_tensors_are_offloaded": (private, "is_intercepted", returning(False)),
    "profiler_sees_each_operation": (private, "is_intercepted", returning(False)),
    "debugger_sees_each_line": (agent, "is_debugged", returning(False)),
    "input_overlaps_a_written_buffer": (Traced, "overlaps_written", returning(False)),
    "input_changed_before_unusual_backward": (ReplayedCall, "changed_inputs", returning([])),
    "model_is_copied_and_printed": (dynamo, "tracing_as_eager", marking_weights),
    "program_compiles": (dynamo, "before_program_compiles", returning(None)),
}


@pytest.mark.parametrize("name", SABOTAGE)
def test_the_scene_needs_its_guard(name, monkeypatch):
    scene = scenes.SCENES[name]
    plain = run(scene, with_agent=False)
    parts = SABOTAGE[name]
    for start in range(0, len(parts), 3):
        monkeypatch.setattr(*parts[start : start + 3])
    try:
        changes = differences(plain, run(scene, with_agent=True))
    except (RuntimeError, AssertionError, AttributeError, IndexError) as error:
        changes = [error]
    assert changes
