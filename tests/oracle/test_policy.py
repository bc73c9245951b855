"""The C policy that the shim and the replay share."""

import numpy as np
import pytest
from apex_gpu._reader import lib

from apex_gpu.bench.oracle.replay import DEVICE_BYTES, Pool
from apex_gpu.bench.oracle.replay import TICKS_PER_SECOND as SECOND
from apex_gpu.services.oracle.plan import SETS, make_plan, make_rules
from apex_gpu.services.oracle.window import CALL, CONTEXTS, Window

MIB, NOW = 2**20, 100 * SECOND
BY_OCTAVE = CONTEXTS - 1


def keys_after(*events):
    window = Window()
    window.add(np.array([(event, 0, 0) for event in events], CALL))
    return window.keys[-1]


def holding(*sizes):
    """Block n has sizes[n - 1]."""
    pool = Pool()
    pool.beat(NOW)
    for size in set(sizes):
        assert not pool.give(99, size, NOW) and not pool.take(size, NOW)
    for address, size in enumerate(sizes, 1):
        assert pool.give(address, size, NOW)
    return pool


def planned(keep=None, ahead=None):
    pool = Pool()
    pool.plan[()] = make_plan(*({BY_OCTAVE: make_rules(**x)} if x else {} for x in (keep, ahead)))
    pool.beat(NOW)
    return pool


def test_a_one_off_free_is_released_and_so_is_one_that_returns_late():
    pool = Pool()
    for now in (NOW, NOW + 2 * SECOND):
        assert not pool.take(MIB, now)
        assert not pool.give(1, MIB, now)


def test_only_the_exact_size_matches_and_the_newest_block_goes_first():
    pool = holding(MIB, MIB)
    assert [pool.take(size, NOW) for size in (MIB - 1, MIB + 1, MIB, MIB, MIB)] == [0, 0, 2, 1, 0]


def test_a_block_goes_after_an_idle_second():
    pool = holding(MIB)
    assert not list(pool.surplus(NOW + SECOND - 1))
    assert list(pool.surplus(NOW + SECOND)) == [(1, MIB)]


def test_the_oldest_blocks_go_when_the_cap_falls():
    pool = holding(40 * MIB, 30 * MIB, 20 * MIB)
    assert not list(pool.surplus(NOW))
    pool.beat(NOW, sharing=0)
    assert list(pool.surplus(NOW)) == [(1, 40 * MIB)]
    pool.beat(NOW, lib.APEX_SHARING_OTHERS)
    assert [address for address, _ in pool.surplus(NOW)] == [2, 3]


@pytest.mark.parametrize(
    ("sharing", "age", "cap"),
    [
        (lib.APEX_SHARING_NONE, 1, DEVICE_BYTES // 100 * 2),
        (lib.APEX_SHARING_OTHERS, 1, 0),
        (1, 0, 64 * MIB),
        (lib.APEX_SHARING_NONE, 2, 64 * MIB),
        (lib.APEX_SHARING_NONE, -50, 64 * MIB),
    ],
)
def test_the_cap_follows_the_company_while_the_heartbeat_lasts(sharing, age, cap):
    pool = Pool()
    pool.beat(NOW - age * SECOND, sharing)
    assert lib.apex_pool_cap(pool.state, NOW) == cap


def test_a_rule_keeps_a_new_size_for_its_lifetime_and_no_more_blocks_than_it_says():
    pool = planned(keep={"key": [keys_after(-MIB)[BY_OCTAVE]], "lifetime": 3, "blocks": 1})
    assert pool.give(1, MIB, NOW) and not pool.give(2, MIB, NOW)
    for _ in range(2):
        pool.take(8, NOW)
        assert not list(pool.surplus(NOW))
    pool.take(8, NOW)
    assert list(pool.surplus(NOW)) == [(1, MIB)]


def test_rules_end_with_the_heartbeat():
    pool = planned(keep={"key": [keys_after(-MIB)[BY_OCTAVE]], "blocks": 0})
    for now, is_kept in ((NOW, False), (NOW, False), (NOW + 2 * SECOND, True)):
        pool.take(MIB, now)
        assert pool.give(1, MIB, now) == is_kept


def test_a_size_ahead_is_relative_and_stops_at_its_count():
    key = lib.apex_pool_ahead_key(keys_after(MIB)[BY_OCTAVE], 0)
    pool = planned(ahead={"key": [key], "lifetime": 9, "blocks": 2, "back": 2, "growth": 512})
    pool.take(5000, NOW), pool.take(MIB, NOW)
    assert pool.forecast(0, NOW) == 5512 and pool.add_ahead(1, NOW)
    assert not pool.forecast(5512, NOW)
    assert pool.forecast(0, NOW) == 5512 and pool.add_ahead(2, NOW)
    assert not pool.forecast(0, NOW)
    assert pool.take(5512, NOW) == 2 and pool.state.ahead_hits == 1


def test_keys_repeat_while_sizes_grow_and_do_not_depend_on_where_reading_began():
    def growing(first, last):
        sizes = range(MIB + first * 64, MIB + last * 64, 64)
        return [event for size in sizes for event in (size + 64, 8, -8, -size)]

    assert (keys_after(*growing(0, 200)) == keys_after(*growing(90, 200))).all()
    assert keys_after(*growing(0, 200))[0] == keys_after(*growing(0, 201))[0]


def test_a_full_set_keeps_its_first_rules():
    keys = 1 + SETS * np.arange(6)
    plan = make_plan({0: make_rules(key=keys)}, {})
    assert plan["rules"]["key"][plan["rules"]["key"] != 0].tolist() == keys[:4].tolist()
