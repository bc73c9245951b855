"""`apex govern`: governs every user's jobs until it is told to stop."""

import signal

from apex_gpu.errors import ApexError, say
from apex_gpu.model.snapshot import Governing
from apex_gpu.services.governor.errors import Taken
from apex_gpu.services.governor.options import GovernorOptions
from apex_gpu.services.governor.service import Governor, load_nvml, open_state_folder
from apex_gpu.services.monitor import Monitor
from apex_gpu.views.governor import governor_lines

# Any other fatal signal leaves the restoring to the watchdog.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def _log(status: Governing) -> None:
    for line in governor_lines(status):
        say(f"{', '.join(status.gpus) or 'unknown GPU'}: {line}")


def serve(options: GovernorOptions, simulate: bool) -> None:
    stops: list[int] = []
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: stops.append(received))
    logged: set[tuple[object, ...]] = set()
    with Governor(options, simulate, _log) as governor, Monitor(all_users=True) as monitor:
        action = "a dry run: watching" if options.dry_run else "governing"
        say(f"{action} jobs under APEX, with a slow-down of at most {100 * options.budget:g}%")
        while not stops:
            if governor.is_due:
                governor.step(monitor.snapshot())
                logged = _log_news(governor.statuses(), logged)
            else:
                monitor.poll()
            monitor.wait(governor.seconds_until_due)


def _log_news(
    statuses: list[Governing], logged: set[tuple[object, ...]]
) -> set[tuple[object, ...]]:
    """Each state of a job once, as one that pauses at every epoch would fill the log."""
    live = {(*each.process_ids[:1], *each.gpus): each for each in statuses if each.state != "ended"}
    kept = {entry for entry in logged if entry[0] in live}
    for job, status in live.items():
        if (entry := (job, status.state, status.reason)) not in kept:
            kept.add(entry)
            _log(status)
    return kept


def restore(simulate: bool) -> None:
    from apex_gpu.services.governor.changing.journal import recover

    if not (nvml := load_nvml(simulate)).start():
        raise ApexError(f"restoring needs NVML, which did not start ({nvml.error})")
    outcomes = list(recover(open_state_folder(nvml.simulated)))
    for uuid, obstacle in outcomes:
        if isinstance(obstacle, Taken):
            say(f"{uuid} has a running governor, which will restore it when it stops")
        else:
            say(str(obstacle or f"restored {uuid}"))
    if not outcomes:
        say("nothing to restore")
    if failed := sum(obstacle is not None for _, obstacle in outcomes):
        raise ApexError(f"{failed} of {len(outcomes)} not restored")
