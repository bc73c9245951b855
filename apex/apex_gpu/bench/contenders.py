"""The ways of running a program that the benchmarks set against each other."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from apex_gpu.errors import ApexError
from apex_gpu.job.baseline import apex_run
from apex_gpu.job.environment import preload, use_mimalloc
from apex_gpu.job.loader import loadable
from apex_gpu.paths import SHIM

BASELINE = "plain"
NOISE = "plain-again"
DEFAULT = "run"
GRAPHS = "graphs"
FORCED = "graphs-always"


@dataclass(frozen=True)
class Contender:
    name: str
    about: str
    apex: Literal["", "preload", "run"] = ""
    options: tuple[str, ...] = ()  # of `apex run`
    environment: Mapping[str, str] = field(default_factory=dict)
    peer: str = ""  # a change to the program itself
    mimalloc: bool = False

    @property
    def replays(self) -> bool:
        return any(GRAPHS in option.split(",") for option in self.options)

    @property
    def traces(self) -> bool:
        """Whether some of its steps stall for seconds before it reaches its speed."""
        return self.replays or self.peer == "compile"

    def command(self, program: Sequence[str], options: Sequence[str] = ()) -> list[str]:
        return apex_run(program, [*self.options, *options]) if self.apex == "run" else [*program]

    def environment_from(self, base: Mapping[str, str]) -> dict[str, str]:
        environment = {**base, **self.environment}
        if self.apex == "preload":
            preload(environment, loadable(SHIM))
        if self.mimalloc:
            use_mimalloc(environment)
        return environment


# fmt: off
CONTENDERS = {each.name: each for each in (
    Contender(BASELINE, "the program alone; always runs"),
    Contender(NOISE, "the same again, which shows the noise"),
    Contender("preload", "LD_PRELOAD=libapex.so", "preload"),
    Contender(DEFAULT, "apex run", "run"),
    Contender(GRAPHS, "apex run --enable graphs", "run", ("--enable", "graphs")),
    Contender(FORCED, "the same, replaying whether it pays or not", "run",
              ("--enable", "graphs"), {"APEX_GRAPHS": "always"}),
    Contender("malloc", "apex run --enable malloc", "run", ("--enable", "malloc")),
    Contender("reorder", "apex run --enable reorder", "run", ("--enable", "reorder")),
    Contender("observe", "apex run --observe", "run", ("--observe",)),
    Contender("always", "preloaded, deferring whether it pays or not", "preload",
              environment={"APEX_SUBMIT": "always"}),
    Contender("submit", "preloaded, with `submit` alone", "preload",
              environment={"APEX_DISABLE": "blas,host"}),
    Contender("submit+blas", "preloaded, with `submit` and `blas`", "preload",
              environment={"APEX_DISABLE": "host"}),
    Contender("mimalloc", "no APEX; mimalloc with huge pages", mimalloc=True),
    Contender("graph", "no APEX; the step captured by hand as a CUDA graph", peer="graph"),
    Contender("compile", 'no APEX; torch.compile(mode="reduce-overhead")', peer="compile"),
)}
# fmt: on


def named_contender(name: str) -> Contender:
    if name not in CONTENDERS:
        raise ApexError(f"no contender is called '{name}': choose from {', '.join(CONTENDERS)}")
    return CONTENDERS[name]


def parse_variant(text: str) -> Contender:
    """Reads `NAME:BASE:VAR=x --option ...`: a known contender with more variables and options."""
    try:
        name, base_name, changes = text.split(":", 2)
        words = shlex.split(changes)
    except ValueError:
        raise ApexError(f"a variant is written 'NAME:BASE:VAR=x ...', not '{text}'") from None
    # The name becomes part of file names.
    if not (name.isascii() and name.translate(str.maketrans("", "", "-+_")).isalnum()):
        raise ApexError(f"a variant's name holds letters, digits, '-', '+' and '_', not '{name}'")
    base = named_contender(base_name)
    settings = [word for word in words if "=" in word and word.split("=")[0].isidentifier()]
    options = [word for word in words if word not in settings]
    if options and base.apex != "run":
        raise ApexError(f"'{options[0]}' is not VAR=x, and {base.name} takes no options")
    return replace(
        base,
        name=name,
        about=f"{base.name} with {changes}",
        options=(*base.options, *options),
        environment={**base.environment, **dict(word.split("=", 1) for word in settings)},
    )


def select_contenders(
    names: str, variants: Sequence[str] = (), baseline: str = BASELINE
) -> list[Contender]:
    """The baseline comes first, named or not."""
    wanted = dict.fromkeys([baseline, *filter(None, map(str.strip, names.split(",")))])
    chosen = [*map(named_contender, wanted), *map(parse_variant, variants)]
    if len({each.name for each in chosen}) < len(chosen):
        raise ApexError("two contenders have the same name")
    return chosen
