"""What a segment claims is checked before it can move a GPU."""

import os
from dataclasses import replace

import pytest

from apex_gpu.errors import ApexError
from apex_gpu.services.governor import folder, tenancy
from apex_gpu.services.governor.progress import Hold, Progress, Workload
from apex_gpu.services.governor.service import open_state_folder
from views.harness import GPU, process

HOST_PID = 5_000_000  # above any kernel's largest


@pytest.fixture
def me():
    namespace = os.stat("/proc/self/ns/pid").st_ino
    return replace(process().identity, pid=os.getpid(), pid_namespace=namespace, uid=os.geteuid())


def strangers(monkeypatch, listed, who, contained):
    monkeypatch.setattr(tenancy, "is_in_container", lambda: contained)
    return tenancy.has_other_processes(listed, [who], [who])


@pytest.mark.parametrize("contained", [False, True])
def test_a_segment_cannot_claim_another_users_process(monkeypatch, me, contained):
    assert not strangers(monkeypatch, {me.pid}, me, contained)
    assert strangers(monkeypatch, {me.pid, os.getppid()}, me, contained)
    forged = replace(me, uid=me.uid + 1)
    assert strangers(monkeypatch, {me.pid}, forged, contained)
    assert strangers(monkeypatch, {HOST_PID}, forged, contained)


def test_pids_are_only_counted_in_a_container(monkeypatch, me):
    assert not strangers(monkeypatch, {HOST_PID}, me, contained=True)
    assert strangers(monkeypatch, {HOST_PID, HOST_PID + 1}, me, contained=True)
    assert strangers(monkeypatch, {HOST_PID}, me, contained=False)
    assert strangers(monkeypatch, {me.pid}, replace(me, pid_namespace=1), contained=False)


def test_no_variable_moves_the_journals_of_real_gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("APEX_DIR", str(tmp_path))
    assert str(folder.state_folder(simulated=False)) == "/run/apex-gpu"


def test_an_ordinary_user_is_told_what_is_needed(monkeypatch, tmp_path):
    monkeypatch.setattr(folder, "SYSTEM_FOLDER", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(ApexError, match="needs root: run `sudo apex govern"):
        open_state_folder(simulated=False)


def stepping(seconds=0.1, idle_share=0.0):
    base = process()
    now = base.identity.unix_time(base.state.ticks)
    steps = replace(base.steps, seconds=seconds, last_unix_time=now)
    return replace(base, steps=steps, time_use=replace(base.time_use, idle_share=idle_share))


def read(processes, **readings):
    gpu = replace(GPU, **({"utilization": 0.99, "energy_joules": 5.0} | readings))
    return Progress(budget=0.05, window_seconds=5).read(processes, [gpu])


def test_pauses_count_as_slack_only_where_the_gpu_waits_too():
    assert read([stepping(idle_share=0.5)])[1].joules == 5
    assert read([stepping()], utilization=0.15)[1].joules == 5
    with pytest.raises(Hold, match="waits for requests"):
        read([stepping(idle_share=0.2)], utilization=0.8)


def test_every_working_process_must_step_with_the_others():
    assert read([stepping(0.1), stepping(0.102)])[0].processes == 2
    with pytest.raises(Hold, match="do not step together"):
        read([stepping(0.1), stepping(0.2)])
    with pytest.raises(Hold, match="no repeating steps"):
        read([stepping(), replace(stepping(), steps=None)])


def test_a_new_step_or_process_is_a_new_workload():
    usual = Workload("a", 2, 1000)
    assert usual.resembles(Workload("a", 2, 1020))
    others = [Workload("a", 2, 1300), Workload("a", 1, 1000), Workload("b", 2, 1000)]
    assert not any(map(usual.resembles, others))
