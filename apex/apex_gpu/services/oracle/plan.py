"""Rules, and the table in which the shim looks them up. pool_plan.h has their meaning."""

from typing import Any

import numpy as np
import numpy.typing as npt

from apex_gpu._reader import ffi, lib
from apex_gpu.ring.layout import dtype_of

Array = npt.NDArray[Any]
Rules = dict[int, Array]  # by the context that their keys are of
RULE = dtype_of(ffi.typeof("struct apex_pool_rule"))
PLAN = dtype_of(ffi.typeof("struct apex_pool_plan"))
SETS = lib.APEX_PLAN_RULES // lib.APEX_PLAN_WAYS


def make_rules(**columns: Any) -> Array:
    rules = np.zeros(len(columns["key"]), RULE)
    for name, column in columns.items():
        rules[name] = column
    return rules


def make_plan(keep: Rules, ahead: Rules) -> Array:
    """A plan with no heartbeat yet. Where a set of slots overflows, the earlier rules stay."""
    plan = np.zeros((), PLAN)
    for field, by_context in (("has_keep_rules", keep), ("has_ahead_rules", ahead)):
        plan[field] = sum(1 << context for context, each in by_context.items() if len(each))
    rules = np.concatenate([np.empty(0, RULE), *keep.values(), *ahead.values()])
    rules = rules[np.argsort(rules["key"] % SETS, kind="stable")]
    sets = (rules["key"] % SETS).astype(np.intp)
    way = np.arange(len(rules)) - sets.searchsorted(sets)
    fits = way < lib.APEX_PLAN_WAYS
    plan["rules"][(sets * lib.APEX_PLAN_WAYS + way)[fits]] = rules[fits]
    return plan
