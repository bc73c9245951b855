"""A simulated machine of one test's own, and the processes on it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from apex_gpu.paths import SHIM, SIMULATOR
from control.waiting import wait_until

TESTS = Path(__file__).parents[1]
APEX = [sys.executable, "-m", "apex_gpu"]
PROGRAM = [sys.executable, "-m", "governor.program"]
TOP = (1980, 700_000)
NEW_DRIVER = {"APEX_SIM_DRIVER_VERSION": "13000"}
POWER_ONLY = {"APEX_GOVERN_KNOB": "power"}
# So wide that a busy machine does not use it up.
BUDGET = "50"


class Started(subprocess.Popen):
    def __init__(self, command, env, log):
        self._log = log
        with log.open("w") as output:
            super().__init__(
                command,
                env=env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output)

    def finish(self):
        """Ends a job in the ordinary way. Returns its output."""
        self.stdin.close()
        assert self.wait(60) == 0 and "finished\n" in self.output, self.output
        assert "Traceback" not in self.output and "plane failed" not in self.output, self.output
        return self.output

    def descendant(self, is_it):
        def find():
            with suppress(psutil.Error):
                return next(filter(is_it, psutil.Process(self.pid).children(recursive=True)), None)

        return wait_until(find)

    def watchdog(self):
        return self.descendant(lambda each: "watchdog" in "".join(each.cmdline()[2:3]))


class Machine:
    def __init__(self, sim_env, folder, window=0.2):
        assert sim_env["LD_LIBRARY_PATH"].startswith(str(SIMULATOR))
        assert (SIMULATOR / "libnvidia-ml.so.1").is_file()
        folder.mkdir()
        self.folder, self._started = folder, []
        self.state = folder / f"apex-simulator-{os.geteuid()}.governor"
        self.env = sim_env | {
            "APEX_DIR": str(folder),
            "APEX_GOVERN_WINDOW": str(window),
            "APEX_SIM_COSTS": "0",
            "APEX_SIM_DEVICES": "2",
            # One that shows clock locks, so that the governor uses the clock.
            "APEX_SIM_DRIVER_VERSION": "12080",
            "APEX_SIM_SWITCH_MS": "10",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), sim_env.get("PYTHONPATH")])),
        }
        self._administrator = subprocess.Popen(
            [sys.executable, "-m", "governor.administrator"],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        # The administrator has checked by now that this environment loads the simulator.
        assert self.settings() == TOP

    def close(self):
        for each in self._started:
            if each.poll() is None:
                os.killpg(each.pid, signal.SIGKILL)
            each.stdin.close()
            each.wait()
        self._administrator.communicate()

    def call(self, function, *arguments, gpu=0):
        print(json.dumps([function, gpu, *arguments]), file=self._administrator.stdin, flush=True)
        return json.loads(self._administrator.stdout.readline())

    def settings(self, gpu=0):
        getters = ("apexSimulatorClockCeiling", "nvmlDeviceGetPowerManagementLimit")
        return tuple(self.call(getter, gpu=gpu) for getter in getters)

    def setter_calls(self):
        return self.call("apexSimulatorSetterCalls")

    def journals(self):
        return list(self.state.glob("*.journal"))

    def statuses(self):
        with suppress(FileNotFoundError):
            files = self.state.glob("*.status")
            return [status for file in files for status in json.loads(file.read_text())]
        return []

    def wait_for_a_change(self, found=TOP, gpu=0):
        return wait_until(lambda: (now := self.settings(gpu)) != found and now)

    def wait_for_hold(self, words):
        wait_until(lambda: any(words in (each["reason"] or "") for each in self.statuses()))

    def start(self, command, env=None):
        log = self.folder / f"{len(self._started)}.log"
        self._started.append(Started(command, self.env | (env or {}), log))
        return self._started[-1]

    def run_governed(self, *options, env=None, command=PROGRAM):
        return self.start(
            [*APEX, "run", "--simulate", "--govern", BUDGET, *options, "--", *command], env
        )

    def start_job(self, env=None):
        return self.start(PROGRAM, {"LD_PRELOAD": str(SHIM)} | (env or {}))

    def start_governor(self, *options, env=None):
        return self.start([*APEX, "govern", "--simulate", "--max-slowdown", BUDGET, *options], env)

    def apex(self, *arguments, env=None):
        started = self.start([*APEX, *arguments], env)
        return started.wait(60), started.output
