"""The names that PyTorch does not promise to keep. Dynamo's are in dynamo*.py."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import _symbolic_trace
from torch.utils import _python_dispatch, _pytree
from torch.utils._device import DeviceContext

C = torch._C

DispatchMode = _python_dispatch.TorchDispatchMode
AccumulateGrad = C._functions.AccumulateGrad
HigherOrderOperator = torch._ops.HigherOrderOperator
leaves = _pytree.tree_leaves
set_grad_mode = C._set_grad_enabled
copy_each = torch._foreach_copy_
next_sequence_number = C._autograd._get_sequence_nr
dispatch_mode_count = C._len_torch_dispatch_stack
dynamo_callback = C._dynamo.eval_frame.get_eval_frame_callback
dict_version = C._dynamo.guards.dict_version
storage_at = C._construct_storage_from_data_pointer

Setting = tuple[Callable[[], Any], Callable[[Any], Any]]


def setting(name: str) -> Setting:
    return getattr(C, f"_get_{name}"), getattr(C, f"_set_{name}")


def reduction_setting(dtype: str) -> Setting:
    read, write = setting(f"cublas_allow_{dtype}_reduced_precision_reduction")
    return read, lambda values: write(*values)


def precision_setting(*operation: str) -> Setting:
    return (
        partial(C._get_fp32_precision_getter, *operation),
        partial(C._set_fp32_precision_setter, *operation),
    )


# How to read and write each global that selects kernels, apart from autocast and grad mode.
KERNEL_SETTINGS: list[Setting] = [
    *map(setting, ("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic")),
    *map(setting, ("blas_preferred_backend", "linalg_preferred_backend", "sdp_priority_order")),
    *map(setting, ("cublas_allow_fp16_accumulation", "math_sdp_allow_fp16_bf16_reduction")),
    *map(setting, ("deterministic_algorithms", "deterministic_fill_uninitialized_memory")),
    *map(reduction_setting, ("fp16", "bf16")),
    precision_setting("cuda", "matmul"),
    precision_setting("cuda", "conv"),
    (C._get_flash_sdp_enabled, C._set_sdp_use_flash),
    (C._get_mem_efficient_sdp_enabled, C._set_sdp_use_mem_efficient),
    (C._get_math_sdp_enabled, C._set_sdp_use_math),
    (C._get_cudnn_sdp_enabled, C._set_sdp_use_cudnn),
    (torch.get_default_dtype, torch.set_default_dtype),
]


def is_intercepted() -> bool:
    """Whether something in PyTorch has to see each operation, or a backward pass is running."""
    return bool(
        C._autograd._profiler_enabled()
        or C._current_graph_task_id() != -1
        or C._autograd._top_saved_tensors_default_hooks(False)
        or C._get_tracing_state()
        or C._functorch.peek_interpreter_stack()
        or torch.is_anomaly_enabled()
        or forward_ad._current_level >= 0
        or _symbolic_trace._is_fx_tracing_flag
        or any(
            type(C._get_function_stack_at(i)) is not DeviceContext
            for i in range(C._len_torch_function_stack())
        )
    )


def global_module_hooks() -> list[dict[Any, Any]]:
    names = ("forward_pre", "forward", "backward_pre", "backward")
    return [getattr(torch.nn.modules.module, f"_global_{name}_hooks") for name in names]


def is_inside_ddp() -> bool:
    return torch.nn.parallel.DistributedDataParallel._active_ddp_module is not None


def version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def versions(tensors: list[Any]) -> list[int]:
    try:
        return [each._version for each in tensors]
    except RuntimeError:
        return list(map(version, tensors))


def have_gradient_hooks(tensors: list[Any]) -> bool:
    return any([each._backward_hooks or each._post_accumulate_grad_hooks for each in tensors])


def collect_hooks_in(tensor: Any, hooks: dict[int, Any]) -> None:
    """What the program registers on the tensor from now on lands in `hooks`, and never runs."""
    tensor._backward_hooks = hooks


def attach_hooks(tensor: Any, hooks: dict[int, Any]) -> None:
    collect_hooks_in(tensor, hooks)
    tensor.grad_fn._register_hook_dict(tensor)


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    schema = operator._schema
    values = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    # The schemas of batch norm do not declare that it updates its statistics.
    updates = "batch_norm" in schema.name and values.get("training", True)
    names = [
        each.name
        for each in schema.arguments
        if (each.alias_info and each.alias_info.is_write)
        or (updates and each.name.startswith("running_"))
    ]
    return [each for each in leaves([values.get(name) for name in names]) if each is not None]


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def set_sequence_number(node: Any, number: int) -> None:
    node._set_sequence_nr(number)


def gradient_dtype(node: Any) -> Any:
    return node._input_metadata[0].dtype


def name_backward(function: Any, name: str) -> None:
    function._backward_cls.__name__ = name


def apply_of(function: Any) -> Any:
    """`function.apply`, without the Python that looks at each argument for torch.func."""
    return super(torch.autograd.Function, function).apply


def swap_engine(engine: Any) -> Any:
    variable = torch.autograd.Variable
    real, variable._execution_engine = variable._execution_engine, engine
    return real


def current_stream() -> tuple[int, int]:
    device = C._cuda_getDevice()
    return device, C._cuda_getCurrentRawStream(device)


def custom_allocator(allocate: int | None, free: int | None) -> Any:
    return C._cuda_customAllocator(allocate, free)


def begin_allocating_to(device: int, pool: Any) -> None:
    """For the current stream, from any thread."""
    C._cuda_beginAllocateCurrentStreamToPool(device, pool.id)


def end_allocating_to(device: int, pool: Any) -> None:
    C._cuda_endAllocateToPool(device, pool.id)
    C._cuda_releasePool(device, pool.id)
