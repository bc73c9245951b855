"""The process that watches a job. It is apart from the supervisor, so its death costs nothing."""

import math
import os
import select
import signal
import socket
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from apex_gpu.errors import ApexError, say
from apex_gpu.job.outputs import ReportFile
from apex_gpu.job.supervisor import Job
from apex_gpu.ring.folder import POLL_SECONDS, Run, folder_problem
from apex_gpu.services.governor.options import GovernorOptions

if TYPE_CHECKING:
    from apex_gpu.services.governor.service import Governor
    from apex_gpu.services.monitor import Monitor

HEAD_START_SECONDS, HEAD_START_POLL_SECONDS = 0.3, 0.005
FINISH_SECONDS = 60
ABORT_SIGNALS = {signal.SIGINT, signal.SIGTERM}


@dataclass(frozen=True)
class RunOptions:
    run: Run
    simulate: bool
    quiet: bool
    report: ReportFile | None
    recording: Path | None
    metrics_address: tuple[str, int] | None
    governing: GovernorOptions | None


class ControlPlane:
    """Writes the summary, and cleans up if the supervisor is killed.

    It inherits the supervisor's blocked signals and leaves its group, so it outlives the job.
    """

    def __init__(self, options: RunOptions, job: Job) -> None:
        self._channel, theirs = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setpgid(0, 0)
                job.kill_on_exit.close()
                self._channel.close()
                _watch(options, theirs)
                if _is_closed(theirs):
                    job.wait_for_exit()
                    options.run.release()
            except Exception as error:
                say(f"the control plane failed, which does not affect the job: {error!r}")
            finally:
                os._exit(0)
        theirs.close()

    def finish(self, status: int) -> None:
        """Waits for the summary and the report, unless the user insists on leaving."""
        try:
            self._channel.sendall(str(status).encode())
        except OSError:
            say("the control plane ended before the job, so there is no summary or report")
            return
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGCONT)  # Left stopped, it would hold up the job's end.
        while signal.sigtimedwait(ABORT_SIGNALS, 0):
            pass  # Those were meant for the job.
        deadline = time.monotonic() + FINISH_SECONDS
        while not select.select([self._channel], [], [], POLL_SECONDS)[0]:
            if time.monotonic() > deadline or signal.sigtimedwait(ABORT_SIGNALS, 0):
                say("stopped waiting for the summary and the report")
                os.kill(self._pid, signal.SIGKILL)
                break
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _is_closed(channel: socket.socket) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLHUP)
    return bool(poll.poll(0))


def _job_ends_within(seconds: float, channel: socket.socket) -> bool:
    return bool(select.select([channel], [], [], seconds)[0])


def _ends_at_once_without_cuda(run: Run, channel: socket.socket) -> bool:
    """Loading numpy would compete with the job's own start, and delay a brief command's end."""
    deadline = time.monotonic() + HEAD_START_SECONDS
    while time.monotonic() < deadline and not run.has_processes():
        if _job_ends_within(HEAD_START_POLL_SECONDS, channel):
            return not run.has_processes()
    return False


def _start_governor(options: RunOptions) -> "Governor | None":
    if options.governing is None:
        return None
    from apex_gpu.services.governor.service import Governor

    try:
        return Governor(options.governing, options.simulate)
    except ApexError as error:
        say(f"the job runs on ungoverned: {error.message}")
        return None


def _follow(
    monitor: "Monitor",
    governor: "Governor | None",
    address: tuple[str, int] | None,
    channel: socket.socket,
) -> None:
    metrics = None
    if address:
        from apex_gpu.views.metrics.job import serve_job_metrics, with_gpus_in_use

        metrics = serve_job_metrics(*address)
    files = (channel, metrics.demand) if metrics else (channel,)
    monitor.poll()
    while not _job_ends_within(0, channel):
        if metrics and metrics.is_due:
            metrics.publish(with_gpus_in_use(monitor.snapshot()))
        elif governor and governor.is_due:
            governor.step(monitor.snapshot())
        else:
            monitor.poll()
        monitor.wait(governor.seconds_until_due if governor else math.inf, *files)


def _watch(options: RunOptions, channel: socket.socket) -> None:
    has_a_service = options.metrics_address or options.governing
    is_over = not has_a_service and _ends_at_once_without_cuda(options.run, channel)
    if is_over and not options.report and not options.recording and not folder_problem():
        _explain_absence(options)
        return

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from apex_gpu.analysis.recording.writer import Recorder
    from apex_gpu.services.monitor import Monitor
    from apex_gpu.views.report import report_json
    from apex_gpu.views.summary import summary_lines

    recorder = Recorder(options.recording) if options.recording else None
    monitor = Monitor(
        run=options.run, runs_services=True, listener=recorder.add if recorder else None
    )
    with _start_governor(options) or nullcontext() as governor:
        _follow(monitor, governor, options.metrics_address, channel)
    # Nothing arrives if the supervisor was killed.
    status = int(message) if (message := channel.recv(16)) else None
    snapshot = monitor.final_snapshot()
    if governor:
        snapshot = replace(snapshot, governing=governor.statuses())
    if recorder:
        recorder.close(status)
    if options.report:
        options.report.write(report_json(snapshot, simulated=options.simulate, exit_status=status))
    if not snapshot.processes and not snapshot.problems:
        _explain_absence(options)
    elif not options.quiet:
        for line in summary_lines(snapshot, failed=bool(status)):
            say(line)


def _explain_absence(options: RunOptions) -> None:
    if options.quiet:
        return
    import ctypes

    if options.simulate:
        say(
            "no CUDA process was seen on the simulated GPU, which runs driver-API programs "
            "only (the CUDA runtime, and so PyTorch, needs a real driver)"
        )
        return
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        say("no NVIDIA driver (libcuda.so.1) was found, so the command ran without a GPU")
    else:
        say(
            "no CUDA process was seen: the command did not initialise CUDA, or did so where "
            "LD_PRELOAD does not reach (a container, sudo, ssh, a cleared environment); "
            "try `apex doctor`"
        )
