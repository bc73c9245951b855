"""Stands in for the job: passes its signals on, stops when it stops and ends as it ends.

The job stays in this process's group, so the terminal and pipelines treat it as they always do.
"""

import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from apex_gpu.errors import ApexError
from apex_gpu.job.witness import Witness

SENT_BY_KERNEL = 0x80
UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP}
FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
# These reach the whole group, and stop it, when a background job touches the terminal.
TERMINAL_ACCESS = {signal.SIGTTIN, signal.SIGTTOU}
JOB_CONTROL = {signal.SIGTSTP, signal.SIGCONT}
WATCHED = signal.valid_signals() - UNCATCHABLE - FAULTS - TERMINAL_ACCESS


class NotExecutable(ApexError):
    exit_code = 126


class NotFound(ApexError):
    exit_code = 127


def check_command(program: str, env: Mapping[str, str]) -> None:
    if shutil.which(program, path=env.get("PATH")):
        return
    if os.sep in program and os.path.exists(program):
        raise NotExecutable(f"{program}: not an executable file{_hint(program)}")
    raise NotFound(f"{program}: command not found{_hint(program)}")


def _hint(program: str) -> str:
    if not os.path.isfile(program):
        return "; leave out the quotes" if " " in program else ""
    if program.endswith(".py"):
        return f"; try `python {shlex.quote(program)}`"
    return "" if os.sep in program else f"; try `{shlex.quote(f'./{program}')}`"


def reserve_standard_streams() -> None:
    """Keeps APEX's files off a closed descriptor 0, 1 or 2, which the job still finds closed."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)


class Job:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._command = command
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._is_stopped = self._was_asked_to_stop = False
        try:
            self._process = self._spawn(command, env)
        except OSError as error:
            kind = NotFound if error.errno == errno.ENOENT else NotExecutable
            raise kind(f"{command[0]}: cannot start: {error.strerror}") from error
        self.pid = self._process.pid
        # Whoever is at the other end of a pipe must see the job close it.
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)

    def _spawn(self, command: Sequence[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(command, env=env, close_fds=False, preexec_fn=self._restore)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line, which every shell runs.
            return self._spawn(["/bin/sh", "-c", 'exec "$@"', "sh", *command], env)

    def _restore(self) -> None:
        signal.signal(signal.SIGCHLD, self._on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def wait(self) -> int:
        """Returns the job's exit status, or minus the signal that killed it."""
        witness = Witness(self._command)
        while True:
            received = signal.sigwaitinfo(WATCHED)
            if received.si_signo != signal.SIGCHLD:
                self._pass_on(received, witness)
            elif (status := self._reap(witness)) is not None:
                witness.dismiss()
                return status
            if self._is_stopped and self._was_asked_to_stop:
                self._was_asked_to_stop = False
                _take_default_action(signal.SIGTSTP)

    def _reap(self, witness: Witness) -> int | None:
        # Any child, because as pid 1 this process inherits every orphan.
        while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            pid, status = change
            has_ended = os.WIFEXITED(status) or os.WIFSIGNALED(status)
            if pid == self.pid and has_ended:
                return os.waitstatus_to_exitcode(status)
            if pid == self.pid:
                self._is_stopped = os.WIFSTOPPED(status)
            elif pid == witness.pid and has_ended:
                witness.replace(status)
        return None

    def _pass_on(self, received: signal.struct_siginfo, witness: Witness) -> None:
        number = received.si_signo
        if number in JOB_CONTROL:
            self._was_asked_to_stop = number == signal.SIGTSTP
        if not self._job_has_had(received, witness):
            with suppress(OSError):
                os.kill(self.pid, number)

    def _job_has_had(self, received: signal.struct_siginfo, witness: Witness) -> bool:
        number = received.si_signo
        if received.si_pid in (self.pid, os.getpid()):
            return True
        if os.getpgid(self.pid) != os.getpgrp():
            return False
        if received.si_code == SENT_BY_KERNEL and number not in (signal.SIGHUP, signal.SIGALRM):
            return True  # The terminal's keys and resizes go to the whole group.
        # Stopping or continuing twice does no harm, and these two must not be held up.
        if number in JOB_CONTROL or not witness.also_received(number):
            return False
        # `timeout` signals its child and then the group; the job would have seen those as one.
        signal.sigtimedwait({number}, 0)
        return True


def _take_default_action(number: int) -> None:
    if number not in UNCATCHABLE:
        signal.signal(number, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def end_like_job(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The job's core file must survive.
        _take_default_action(-status)
        status = 128 - status  # pid 1 cannot kill itself.
    os._exit(status)
