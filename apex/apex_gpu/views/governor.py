"""The governor's state in words, for the summary, the dashboard and `apex govern`."""

from collections.abc import Iterator

from apex_gpu.model.snapshot import Governing
from apex_gpu.support.intervals import Interval
from apex_gpu.support.text import counted, duration

NOTABLE_HOLD = 0.1


def _share(interval: Interval) -> str:
    return f"{100 * interval.mean:.1f} ± {interval.margin:.1%}"


def state_text(status: Governing) -> str:
    if status.dry_run and status.settings:
        return f"dry run, would try {status.setting_text}; nothing was changed"
    if status.state == "ended":
        if status.changes and not status.reason:
            return f"finished after {counted(status.changes, 'change')} of setting"
        outcome = "stopped early" if status.changes else "changed nothing"
        return f"{outcome}: {status.reason}" if status.reason else outcome
    if status.state == "holding":
        return f"holding still: {status.reason}"
    return "measuring the baseline" if status.state == "measuring" else f"at {status.setting_text}"


def brief_text(status: Governing) -> str:
    """For one line of a narrow screen."""
    if status.state == "holding" or not status.slowdown or not status.saving:
        return state_text(status)
    figures = f"saved {_share(status.saving)}, slow-down {_share(status.slowdown)}"
    return f"{status.values_text}, {figures}" + " (replay)" * status.simulated


def governor_lines(status: Governing) -> Iterator[str]:
    name = "governor (simulated replay)" if status.simulated else "governor"
    yield f"{name}: {state_text(status)}"
    if status.slowdown and status.saving:
        yield (
            f"{name}: GPU energy saved {_share(status.saving)}, slow-down "
            f"{_share(status.slowdown)} of {100 * status.max_slowdown:g}% allowed (95% intervals, "
            f"against its baseline windows in {duration(status.measured_seconds)})"
        )
    if status.state == "ended" and status.held_seconds:
        reason, seconds = max(status.held_seconds.items(), key=lambda item: item[1])
        if reason != status.reason and seconds > NOTABLE_HOLD * status.measured_seconds:
            yield f"{name}: held still for {duration(seconds)}: {reason}"
