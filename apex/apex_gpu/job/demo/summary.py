"""What `apex demo` says about its two runs."""

from collections.abc import Iterator
from statistics import quantiles

from apex_gpu.job.demo.runner import Trial
from apex_gpu.support.text import counted, duration

# For the program, APEX's submit thread and the simulated GPU.
CORES_TO_SIMULATE = 3


def story_lines(trial: Trial, cores: int) -> Iterator[str]:
    label = " (simulated)" * trial.simulated
    yield "Under APEX it ended with this summary, as any job does:"
    yield ""
    yield from (f"  {line}" for line in trial.summary.splitlines())
    yield ""
    yield f"The median of {len(trial.plain['step_seconds'])} rounds, on {trial.plain['device']}:"
    plain, apex = (quantiles(each["step_seconds"]) for each in (trial.plain, trial.under_apex))
    for name, (low, median, high) in (("without APEX", plain), ("under APEX", apex)):
        spread = f"the middle half took {duration(low)} to {duration(high)}"
        yield f"  {name:<14}{duration(median)} a step{label}; {spread}"
    if plain[0] <= apex[2] and apex[0] <= plain[2]:
        yield "  no clear difference"
    else:
        yield f"  {plain[1] / apex[1]:.2f}x the speed under APEX{label}, in this one pair of runs"
    yield ""
    if trial.simulated:
        yield "Simulated times say nothing about a real GPU: the README has an H100's."
    if trial.simulated and cores < CORES_TO_SIMULATE:
        yield "The program, APEX's thread and the simulated GPU each need a core, and this machine"
        yield f"has {counted(cores, 'core')}, so expect little or no gain here."
