"""The arithmetic behind the figures, on made-up samples."""

import random

import pytest

from apex_gpu.analysis.energy_counter import Reading
from apex_gpu.bench import turn_energy
from apex_gpu.bench.accuracy import PROFILED_STEPS, Accuracy, fill_in
from apex_gpu.bench.catalog import LAUNCH_BOUND, NEVER_SLOWER, select_programs
from apex_gpu.bench.contenders import select_contenders
from apex_gpu.bench.machine import Machine
from apex_gpu.bench.results import Measurement, ProgramResult, graphs_rivalries, launch_bound_means
from apex_gpu.bench.settling import is_steady
from apex_gpu.bench.suite import batches
from apex_gpu.bench.tables import accuracy_lines, summary_lines
from apex_gpu.job.compare.result import NO_DIFFERENCE, compare_samples
from apex_gpu.support.intervals import student_t
from apex_gpu.support.turns import in_turns


@pytest.mark.parametrize(
    ("degrees", "value"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042), (10000, 1.960)]
)
def test_critical_values(degrees, value):
    assert student_t(degrees) == pytest.approx(value, rel=2e-3)


def test_noise_is_rarely_called_a_difference():
    noise = random.Random(0)
    samples = [[[noise.gauss(10, 1) for _ in range(3)] for _ in range(2)] for _ in range(200)]
    alarms = sum(compare_samples(*each).verdict != NO_DIFFERENCE for each in samples)
    assert 3 <= alarms <= 20


def test_a_steady_gain_shows_through_drift():
    metric = compare_samples([10, 20, 30], [9, 18.1, 26.9])
    assert metric.verdict == "lower"
    assert metric.ratio.low < 0.9 < metric.ratio.high < 0.92
    assert compare_samples([9, 18.1, 26.9], [10, 20, 30]).verdict == "higher"
    assert compare_samples([5, 5], [5, 5]).verdict == NO_DIFFERENCE
    assert compare_samples([5, None], [5, 0]) is None


def result(group, **seconds):
    contenders = {name: Measurement(step_seconds=times) for name, times in seconds.items()}
    return ProgramResult("name", group, "", contenders=contenders)


def test_the_geometric_mean_covers_launch_bound_programs_and_says_how_many():
    results = [
        result(LAUNCH_BOUND, plain=[8, 16, 8], run=[2, 4, 9], graph=[1, 2, 1]),
        result(LAUNCH_BOUND, plain=[3], run=[3]),
        result(NEVER_SLOWER, plain=[1], run=[100]),
    ]
    assert launch_bound_means(results)["run"].speed_up == pytest.approx(2)
    assert list(summary_lines(results))[-1].split()[-3:] == ["2.00x", "8.00x", "(1)"]


def test_graphs_is_set_against_each_rival_on_the_programs_that_both_ran():
    first = result(LAUNCH_BOUND, plain=[8], graphs=[1], compile=[2])
    second = result(LAUNCH_BOUND, plain=[2], graphs=[1])
    first.contenders["graphs"].warm_up_seconds = 5
    first.contenders["compile"].warm_up_seconds = 20
    second.contenders["graphs"].warm_up_seconds = 1
    found = graphs_rivalries([first, second])
    assert (found["plain"].speed_up, found["plain"].warm_up_seconds) == (pytest.approx(4), None)
    assert (found["compile"].programs, found["compile"].warm_up_seconds) == (1, (5, 20))


@pytest.mark.parametrize(
    ("slices", "steady"),
    [
        ([(10, 0.1)] * 5, False),
        ([(10, 0.1)] * 5 + [(10, 6.0)], False),
        ([(10, 6.0)] + [(50, 0.1)] * 9, False),
        ([(10, 6.0)] + [(50, 0.1), (50, 0.13)] * 5, True),
        ([(10, 0.1)] * 8 + [(50, 0.1)] * 8, False),
        ([(1, 5.0)] * 2, False),
    ],
)
def test_a_stall_or_a_change_of_speed_is_not_steady(slices, steady):
    assert is_steady(slices, 1.0) == steady


def test_a_turn_is_not_charged_for_the_wait_to_the_next_tick(monkeypatch):
    # Idle at 100 W; then 0.25 s at 300 W within 0.3 s; then a turn shorter than a tick.
    ticks = iter([Reading(0, 0), Reading(0.2, 20), Reading(0.5, 100), Reading(0.6, 115)])

    class Meter:
        def __init__(self, uuids):
            self.next_tick = lambda: next(ticks)

    monkeypatch.setattr(turn_energy, "EnergyMeter", Meter)
    energy = turn_energy.TurnEnergy(None)
    energy.end_turn("long", 0.25)
    energy.end_turn("short", 0.03)
    assert energy.joules_per_turn("long") == pytest.approx(75)
    assert energy.joules_per_turn("short") is None


def test_everyone_goes_first_once():
    assert "".join(in_turns("abc", range(4))) == "abc" + "bca" + "cab" + "abc"


def test_batches_fit_the_cores_and_the_gpu():
    programs = select_programs("elementwise,rl,lstm-train,unet,lora,eight-jobs")
    contenders = select_contenders("plain-again,preload,run,malloc")
    found = batches(programs, contenders, Machine("GPU", 80, "", "", 16, False))
    assert [len(batch) for batch in found] == [3, 1, 1, 1]


def test_kernel_times_are_joined_with_the_profilers_by_demangled_name():
    profile = [("slow(int)", 90e-6), ("slow(int)", 110e-6), ("fast", 2e-6), ("unseen", 30e-6)]
    slow = {"symbol": "_Z4slowi", "name": "slow", "launches": 50, "gpu_samples": 4}
    process = {"launches": 50, "steps": {"launches": 4}, "time_use": None}
    process["kernels"] = [{**slow, "gpu_seconds": 50 * 105e-6}]
    report = {"processes": [process], "steps": 99, "verdict": {"kind": "GPU-bound"}}
    found = Accuracy("program", "run")
    fill_in(found, {"steps": 100, "step_seconds": 464e-6}, profile * PROFILED_STEPS, report)
    assert [kernel.error for kernel in found.kernels] == [pytest.approx(0.05), None]
    assert (found.true_launches_per_step, found.true_busy_share) == (4, pytest.approx(0.5))
    text = "\n".join(accuracy_lines(found))
    assert "-1.0%" in text and "2, of which 1 sampled and 1 within 10%" in text
