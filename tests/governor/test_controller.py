"""The controller in virtual time, on made-up curves whose right answers are known."""

from statistics import fmean

import pytest

from apex_gpu.bench.governor.rivals import SearchOnce, full_sweep, golden_section
from apex_gpu.bench.governor.simulated_job import SimulatedJob
from apex_gpu.services.governor.controller import Controller
from apex_gpu.services.governor.levels import spaced_levels
from apex_gpu.services.governor.windows import Sample

# Time and energy at each level. At 5%, level 2 is the best fixed one, and 2 and 3 mix to 13%.
CURVE = [(1, 1), (1.005, 0.96), (1.02, 0.9), (1.08, 0.84), (1.3, 0.86), (2, 1.1), (4, 2)]
STEEP = [(1, 1), (1.1, 0.93), (1.22, 0.9), (1.36, 0.88), (1.6, 0.9), (2, 1.1), (4, 2)]
HOUR = 3600


class Watched(Controller):
    def __init__(self, levels=7, budget=0.05):
        super().__init__(levels, budget)
        self.history = []

    def observe(self, sample):
        super().observe(sample)
        self.history.append((sample.time, self.level))

    def rungs_since(self, time):
        return [level for when, level in self.history if when >= time]


def simulated(curve=CURVE, seconds=HOUR, noise=0.01, seed=0):
    return SimulatedJob(curve, seconds, noise, str(seed))


def scaled(curve, factor):
    return [(time * factor, energy * factor) for time, energy in curve]


def test_the_world_gives_a_fixed_setting_its_curves_figures():
    class Fixed:
        level, due = 3, 0.0

        def observe(self, sample):
            self.due = sample.time + 100

    assert simulated(noise=0.03).run(Fixed()) == pytest.approx((0.08, 0.16), abs=1e-4)


def test_alternating_beats_the_best_fixed_setting_within_the_budget():
    outcomes = [simulated(seed=seed).run(Watched()) for seed in range(10)]
    assert max(each.slowdown for each in outcomes) < 0.055
    assert 0.12 < fmean(each.saving for each in outcomes) < 0.131


def test_it_comes_down_in_order_stops_early_and_rechecks_its_baseline():
    controller = Watched()
    simulated().run(controller)
    assert list(dict.fromkeys(controller.rungs_since(0))) == [0, 1, 2, 3, 4]
    assert 0 in controller.rungs_since(HOUR - 600)
    assert controller.restarts == 0


@pytest.mark.parametrize("curve", [CURVE, STEEP])
@pytest.mark.parametrize("seconds", [60, 120, 300, 900])
def test_exploring_is_charged_so_that_a_short_job_keeps_its_budget(curve, seconds):
    assert simulated(curve, seconds, noise=0).run(Watched(budget=0.02)).slowdown <= 0.02


def test_a_curve_with_nothing_to_gain_costs_next_to_nothing():
    wasteful = [(1 + 0.05 * level, 1 + 0.03 * level) for level in range(7)]
    outcome = simulated(wasteful).run(Watched())
    assert outcome.saving > -0.003 and outcome.slowdown < 0.005


def test_the_reported_intervals_cover_the_truth():
    covered = []
    for seed in range(40):
        controller = Watched()
        truth = simulated(seconds=900, seed=seed).run(controller)
        for interval, value in zip((controller.slowdown, controller.saving), truth, strict=True):
            covered.append(interval.low <= value <= interval.high)
            assert interval.margin < 0.015
    assert fmean(covered) >= 0.88


@pytest.mark.parametrize("factor", [0.5, 0.96, 1.04, 2])
def test_it_starts_again_when_the_workload_changes(factor):
    job, controller = simulated(), Watched()
    job.run(controller, until=1200)
    job.levels = scaled(STEEP, factor)
    outcome = job.run(controller)
    assert controller.restarts >= 1 and outcome.slowdown < 0.055
    assert set(controller.rungs_since(2000)) == {0, 1}


@pytest.mark.parametrize("drift", [-0.06, -0.03, -0.015, 0.015, 0.03])
def test_a_drifting_baseline_is_not_taken_for_slack(drift):
    job, controller = simulated(), Watched()
    for minute in range(1, 70):
        job.levels = scaled(CURVE, 1 + drift * minute / 60)
        outcome = job.run(controller, until=60 * minute)
    assert outcome.slowdown < 0.055 and outcome.saving > 0.1


@pytest.mark.parametrize("start", [7, 1000])
def test_a_stumble_neither_inflates_the_baseline_nor_ends_the_saving(start):
    job, controller = simulated(), Watched()
    job.run(controller, until=start)
    job.levels = scaled(CURVE, 3)
    job.run(controller, until=start + 3)
    job.levels = CURVE
    outcome = job.run(controller)
    assert controller.baseline_step[0] == pytest.approx(0.25, rel=0.006)
    assert outcome.slowdown < 0.055 and outcome.saving > 0.115


def test_noisy_steps_get_longer_windows_and_still_save():
    outcomes = [
        simulated(seconds=3 * HOUR, noise=0.1, seed=seed).run(Watched()) for seed in range(10)
    ]
    assert max(each.slowdown for each in outcomes) < 0.055
    assert min(each.saving for each in outcomes) > 0.06


def test_wild_noise_keeps_it_within_the_budget():
    assert all(
        simulated(noise=0.15, seed=seed).run(Watched()).slowdown < 0.055 for seed in range(10)
    )


@pytest.mark.parametrize(
    "sample",
    [
        lambda time: Sample(time, 100 * time, 7, 0),  # no steps
        lambda time: Sample(time, 0, 4 * time, time),  # a counter that stands still
        lambda time: Sample(time, -time, 4 * time, time),
        lambda time: Sample(time, 100 * time, -time, time),
        lambda time: Sample(time, 100 * time, 4 * time, 50),
    ],
)
def test_readings_that_make_no_sense_change_nothing(sample):
    controller = Watched()
    for time in range(300):
        controller.observe(sample(time))
    assert set(controller.rungs_since(0)) == {0} and controller.saving is None


@pytest.mark.parametrize("search", [full_sweep, golden_section])
@pytest.mark.parametrize(("budget", "best"), [(0.001, 0), (0.01, 1), (0.05, 2), (0.5, 3)])
def test_without_noise_the_rivals_find_the_best_fixed_setting(search, budget, best):
    rival = SearchOnce(search, len(CURVE), budget)
    simulated(noise=0).run(rival)
    assert rival.level == best


def test_the_ladder_starts_at_the_top_and_skips_close_settings():
    assert spaced_levels([970, 1000, 990, 500, 960, 940]) == [1000, 970, 940, 500]
