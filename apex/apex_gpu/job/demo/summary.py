"""What `apex demo` says about its two runs."""

from collections.abc import Iterator
from statistics import quantiles

from apex_gpu.job.demo.runner import DemoResult
from apex_gpu.support.text import counted, duration

# For the program, APEX's submit thread and the simulated GPU.
CORES_TO_SIMULATE = 3


def demo_lines(demo: DemoResult, cores: int) -> Iterator[str]:
    label = " (simulated)" * demo.simulated
    yield "Under APEX it ended with this summary, as any job does:"
    yield ""
    yield from (f"  {line}" for line in demo.summary.splitlines())
    yield ""
    yield f"The median of {len(demo.plain['step_seconds'])} rounds, on {demo.plain['device']}:"
    plain, apex = (quantiles(each["step_seconds"]) for each in (demo.plain, demo.under_apex))
    for name, (low, median, high) in (("without APEX", plain), ("under APEX", apex)):
        spread = f"the middle half took {duration(low)} to {duration(high)}"
        yield f"  {name:<14}{duration(median)} a step{label}; {spread}"
    if plain[0] <= apex[2] and apex[0] <= plain[2]:
        yield "  no clear difference"
    else:
        yield f"  {plain[1] / apex[1]:.2f}x the speed under APEX{label}, in this one pair of runs"
    yield ""
    if demo.simulated:
        yield "Simulated times say nothing about a real GPU: the README has an H100's."
    if demo.simulated and cores < CORES_TO_SIMULATE:
        yield "The program, APEX's thread and the simulated GPU each need a core, and this machine"
        yield f"has {counted(cores, 'core')}, so expect little or no gain here."
