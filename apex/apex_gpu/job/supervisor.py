"""Stands in for the job: passes its signals on, stops when it stops and ends as it ends.

The job stays in this process's group, so the terminal and pipelines treat it as they always do.
"""

import os
import resource
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from apex_gpu.job.environment import with_own_pid
from apex_gpu.job.kill_on_exit import KillOnExit
from apex_gpu.job.program import cannot_start, execute, restore_dispositions
from apex_gpu.job.signal_probe import SignalProbe
from apex_gpu.job.startup import original_dispositions

SENT_BY_KERNEL = 0x80
STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
JOB_CONTROL = STOPS | {signal.SIGCONT}
# A real fault ends this process even though its signal is blocked.
WATCHED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
ORDINARY = WATCHED - JOB_CONTROL - {signal.SIGCHLD}
TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
# The terminal sends these to the whole group.
FROM_TERMINAL = JOB_CONTROL | {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
EXIT_SECONDS, EXIT_POLL_SECONDS = 60, 0.01


class SignalState:
    """Takes from this process what an exec would pass on, and a fork does not."""

    def __init__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._dispositions = original_dispositions()
        self._timers = {timer: signal.setitimer(timer, 0) for timer in TIMERS}
        self._pending = []
        # A stop before the exec would hold this process up, so those are passed on later.
        while received := signal.sigtimedwait(ORDINARY, 0):
            self._pending.append(received.si_signo)

    def restore_in_child(self) -> None:
        signal.signal(signal.SIGCHLD, self._on_child)
        restore_dispositions(self._dispositions)
        for timer, setting in self._timers.items():
            signal.setitimer(timer, *setting)
        for number in self._pending:
            os.kill(os.getpid(), number)
        # SIG_SETMASK would also unblock the two signals that glibc hides.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WATCHED - self._mask)


class Job:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._command = command
        self._is_stopped = False
        self._requested_stop: int | None = None
        try:
            self.kill_on_exit = KillOnExit()
            self.pid = self._spawn(env)
        except OSError as error:
            raise cannot_start(command[0], error.errno) from error

    def _spawn(self, env: Mapping[str, str]) -> int:
        supervisor_pid, signals = os.getpid(), SignalState()
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                self.kill_on_exit.apply_to_this_child()
                signals.restore_in_child()
                execute(self._command, with_own_pid(env, supervisor_pid))
            except OSError as error:
                os.write(writer, str(error.errno).encode())
            finally:
                os._exit(127)
        os.close(writer)
        failure = os.read(reader, 16)
        os.close(reader)
        if failure:
            os.waitpid(pid, 0)
            raise OSError(int(failure), None)
        return pid

    def wait_for_exit(self) -> None:
        """For others than its parent. Its files stay locked until its last thread ends."""
        import psutil

        deadline = time.monotonic() + EXIT_SECONDS
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                if time.monotonic() > deadline:
                    return
                time.sleep(EXIT_POLL_SECONDS)

    def wait(self) -> int:
        """Returns the job's exit status, or minus the signal that killed it."""
        probe = SignalProbe(self._command, ORDINARY)
        while True:
            received = signal.sigwaitinfo(WATCHED)
            if received.si_signo != signal.SIGCHLD:
                self._pass_on(received, probe)
            elif (status := self._reap(probe)) is not None:
                probe.stop()
                return status
            if self._is_stopped and (stop := self._requested_stop):
                self._requested_stop = None
                _take_default_action(stop)

    def _reap(self, probe: SignalProbe) -> int | None:
        # Any child, because as pid 1 this process inherits every orphan.
        while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            pid, status = change
            has_ended = os.WIFEXITED(status) or os.WIFSIGNALED(status)
            if pid == self.pid and has_ended:
                return os.waitstatus_to_exitcode(status)
            if pid == self.pid:
                self._is_stopped = os.WIFSTOPPED(status)
            elif pid == probe.pid and has_ended:
                probe.replace(status)
        return None

    def _pass_on(self, received: signal.struct_siginfo, probe: SignalProbe) -> None:
        number = received.si_signo
        if number in JOB_CONTROL:
            self._requested_stop = number if number in STOPS else None
        if not self._check_delivery(received, probe):
            with suppress(OSError):
                os.kill(self.pid, number)

    def _check_delivery(self, received: signal.struct_siginfo, probe: SignalProbe) -> bool:
        """Returns whether the job has had the signal too. It restarts the probe."""
        number = received.si_signo
        if received.si_pid in (self.pid, os.getpid()):
            return True
        if os.getpgid(self.pid) != os.getpgrp():
            return False
        if received.si_code == SENT_BY_KERNEL and number in FROM_TERMINAL:
            return True
        # Stopping or continuing twice does no harm, and these must not be held up.
        if number in JOB_CONTROL or not probe.check_and_restart(number):
            return False
        # `timeout` signals its child and then the group; the job would have seen those as one.
        signal.sigtimedwait({number}, 0)
        return True


def _take_default_action(number: int) -> None:
    blocked = WATCHED & {number}
    if blocked:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_BLOCK, blocked)


def end_like_job(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The job's core file must survive.
        _take_default_action(-status)
        status = 128 - status  # pid 1 cannot kill itself.
    os._exit(status)
