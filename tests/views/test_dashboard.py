"""The screen's contents and keys, on made-up snapshots."""

import asyncio
import html
import re
from dataclasses import replace

import pytest

from apex_gpu.ring.state import Call, Feature
from apex_gpu.views.dashboard.app import Dashboard, NewSnapshot
from apex_gpu.views.dashboard.history import KEPT_POINTS, History
from apex_gpu.views.dashboard.once import once_lines
from apex_gpu.views.dashboard.widgets import bars
from views.harness import GPU, HOSTILE, HOSTILE_AS_TEXT, idle_process, kernel, process, snapshot

KERNELS = [kernel("gemm", 10, 5.0), kernel("softmax", 2, 2.0), kernel("add", 9000, 1.0)]


def screens(*script, size=(80, 24)):
    """Gives the dashboard snapshots, keys and clicks, and returns its text after each."""

    async def play():
        app, seen = Dashboard(iter(())), []
        async with app.run_test(size=size) as pilot:
            for action in script:
                if isinstance(action, str):
                    await pilot.press(*action.split())
                elif isinstance(action, tuple):
                    await pilot.click(action[0], offset=action[1:])
                else:
                    app.post_message(NewSnapshot(action))
                await pilot.pause()
                await pilot.pause()
                texts = re.findall(r">([^<>]*)</text>", app.export_screenshot(simplify=True))
                seen.append(html.unescape("".join(texts)).replace("\xa0", " "))
        return seen

    return asyncio.run(play())


def history_of(*snapshots):
    history = History()
    for each in snapshots:
        history.add(each)
    return history


def printed(*snapshots):
    return "\n".join(once_lines(history_of(*snapshots)))


def rank(number, **fields):
    return process({"id": str(number), "rank": number, "pid": 4_000_000 + number}, **fields)


def test_a_full_node_fits_80_by_24():
    features = dict.fromkeys(("submit", "blas", "host"), Feature("gpu_bound", ""))
    state = {"features": features | {"malloc": Feature("disabled", "")}}
    ranks = [rank(number, state=state, kernels=KERNELS) for number in range(8)]
    gpus = [replace(GPU, index=index, uuid=f"GPU-{index}") for index in range(8)]
    (screen,) = screens(snapshot(*ranks, gpus=gpus))
    expected = ["8 processes, 8 GPUs", "SIMULATED", "350/700 W", "1980", "1.0/80 GiB", "61°C"]
    expected += ["sw_power_cap", "4000000", "launch-bound", "python", "GPU power 350 W", "gemm"]
    expected += ["softmax", "blas   off  the program is GPU-bound", "malloc off", "Quit"]
    assert [each for each in expected if each not in screen] == []


@pytest.mark.parametrize("size", [(1, 1), (20, 5), (300, 100)])
def test_any_size_works(size):
    assert screens(snapshot(process()), "s tab down", snapshot(), size=size)[-1]


def test_it_says_how_to_start_until_a_job_comes_and_after_it_ends():
    empty = snapshot(gpus=[], problems=["no GPU readings: Driver Not Loaded"])
    before, during, after = screens(empty, snapshot(process(kernels=KERNELS)), empty)
    for screen in (before, after):
        assert "apex run -- python train.py" in screen and "Driver Not Loaded" in screen
        assert "gemm" not in screen
    assert "gemm" in during and "apex run --" not in during


def test_kernels_sort_by_key_and_by_click():
    seen = screens(snapshot(process(kernels=KERNELS)), "s", "s", "s s", ("#kernels", 14, 0))
    assert [" ".join(re.findall("gemm|softmax|add", screen)) for screen in seen] == [
        "gemm softmax add",
        "softmax gemm add",
        "add gemm softmax",
        "add gemm softmax",
        "gemm softmax add",
    ]
    assert "▼Launches" in seen[2] and "▼Kernel" in seen[3]


def test_the_selection_follows_its_process_through_updates():
    ranks = [rank(number, kernels=[kernel(f"kernel_of_{number}_")]) for number in range(12)]
    script = (
        snapshot(*ranks),
        "down " * 9,
        snapshot(*ranks),
        snapshot(*ranks[6:]),
        snapshot(ranks[2]),
    )
    for screen, selected in zip(screens(*script), (0, 9, 9, 9, 2), strict=True):
        assert f"kernel_of_{selected}_" in screen and str(4_000_000 + selected) in screen


def test_selecting_a_process_brings_its_gpu_into_view():
    ranks = [rank(number, state={"gpus": [f"GPU-{number}"]}) for number in range(8)]
    gpus = [replace(GPU, index=n, uuid=f"GPU-{n}", name=f"card{n}") for n in range(8)]
    node = snapshot(*ranks, gpus=gpus)
    first, _, last = screens(node, "down " * 7, node)
    assert "card7" not in first and "card7" in last


def test_the_kernel_list_keeps_its_place_through_updates():
    many = snapshot(process(kernels=[kernel(f"kernel_{n}_", seconds=99 - n) for n in range(40)]))
    *_, scrolled, updated = screens(many, "tab " + "down " * 30, many)
    assert all("kernel_30_" in each and "kernel_0_" not in each for each in (scrolled, updated))


def test_pause_holds_the_screen():
    old, new = (snapshot(process(kernels=[kernel(name)])) for name in ("before", "after"))
    *_, paused, _, resumed = screens(old, "p", new, "p", new)
    assert "PAUSED" in paused and "before" in paused
    assert "PAUSED" not in resumed and "after" in resumed


def test_escape_codes_and_markup_stay_text_everywhere():
    state = {"features": {"submit": Feature("bypassed", HOSTILE)}, "calls": [Call(1, HOSTILE, 5)]}
    hostile = snapshot(
        process({"program": HOSTILE}, state, kernels=[kernel(HOSTILE)]),
        gpus=[replace(GPU, name=HOSTILE)],
        problems=[HOSTILE],
    )
    (screen,) = screens(hostile, size=(160, 40))
    assert screen.count(HOSTILE_AS_TEXT) == 6
    assert printed(hostile).count(HOSTILE_AS_TEXT) == 7
    assert (screen + printed(hostile)).replace("\n", "").isprintable()


def test_rates_come_from_the_last_interval():
    def at(second, launches, deferred):
        counters = {"launches": launches, "launches_deferred": deferred, "graph_launches": second}
        kernels = [kernel("gemm", launches // 2)]
        return process(state={"ticks": second * 10**9}, counters=counters, kernels=kernels)

    last = at(12, 3000, 1500)
    history = history_of(snapshot(at(10, 1000, 0)), snapshot(last))
    first, second = history.points(last)
    assert first.launch_rate is None
    assert (second.launch_rate, second.deferred_share, second.power_watts) == (1001, 0.75, 350)
    assert history.kernel_rates(last) == {"gemm": 500}


def test_history_is_bounded():
    one = process()
    assert len(history_of(*[snapshot(one)] * 2 * KEPT_POINTS).points(one)) == KEPT_POINTS


def test_an_idle_process_shows_no_old_verdict():
    text = printed(snapshot(idle_process()))
    assert "idle" in text and "no driver call for" in text and "launch-bound" not in text


@pytest.mark.parametrize(("seconds", "state"), [(0.5, "launch-bound"), (5, "waiting")])
def test_a_long_driver_call_replaces_the_verdict_in_the_table(seconds, state):
    text = printed(snapshot(process(state={"calls": [Call(1, "cuCtxSynchronize", seconds)]})))
    assert re.search(rf"{state} +python", text)


def test_a_shared_gpu_and_a_missing_reading_are_explained():
    gpu = replace(GPU, power_watts=None, unavailable={"power_watts": "Not Supported"})
    shared = process(energy=replace(process().energy, shared=True))
    text = printed(snapshot(shared, gpus=[gpu]))
    assert "-/700 W" in text and "Not Supported" in text
    assert "3.5*" in text and "* the GPU is shared" in text


def test_bars_rise_from_zero():
    assert bars([0, 0.1, 50, 75, 100], 100, 2) == ["   ▄█", " ▁███"]
