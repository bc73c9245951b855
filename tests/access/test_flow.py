"""Machine code as text, for the cases that a compiler cannot be made to produce on demand."""

import pytest

from access.known import launch
from apex_gpu.services.scheduler.access.cubin import Kernel
from apex_gpu.services.scheduler.access.disassembly import Listing
from apex_gpu.services.scheduler.access.flow import analyse

A, B = "LDC.64 R2, c[0x0][0x210]", "LDC.64 R2, c[0x0][0x218]"
STORE = "STG.E desc[UR4][R2.64], RZ"


def outcome(*lines, jump_tables=None):
    kernel = Kernel(b"", 40, jump_tables or {}, ())
    return launch(analyse(kernel, Listing(0, [*lines, "EXIT"])))


def test_a_guard_separates_two_uses_of_a_register():
    assert outcome(A, f"@P0 {B}", f"@P0 {STORE}") == ("", "b")
    assert outcome(A, f"@P0 {B}", f"@!P0 {STORE}") == ("", "a")
    assert outcome(A, f"@P0 {B}", f"@P1 {STORE}") == ("", "ab")
    assert outcome(A, f"@P0 {B}", "@P0 EXIT", STORE) == ("", "a")


@pytest.mark.parametrize(
    "change",
    [
        "ISETP.NE.AND P0, PT, R8, RZ, PT",
        "@P1 FSETP.GT.AND P2, P0, R8, RZ, PT",
        "IADD3 R8, P1, P0, R8, R9, R10",
        "PLOP3.LUT P1, P0, P2, PT, PT, 0x80, 0x0",
        "LOP3.LUT P0, RZ, R8, 0x1, RZ, 0xc0, !PT",
        "SHFL.IDX P0, R8, R8, RZ, 0x1f",
        "R2P PR, R8, 0x7f",
    ],
)
def test_a_changed_guard_separates_nothing(change):
    assert outcome(A, f"@P0 {B}", change, f"@P0 {STORE}") == ("", "ab")


TEST = "ISETP.GE.AND {}, PT, R8, R9, PT"
SAVE, RESTORE = "P2R R10, PR, RZ, 0x1", "ISETP.NE.AND P1, PT, R10, RZ, PT"


@pytest.mark.parametrize(
    ("lines", "written"),
    [
        ([TEST.format("P1")], "b"),
        (["MOV R9, R11", TEST.format("P1")], "ab"),
        (["@P2 LDS.64 R8, [R11]", TEST.format("P1")], "ab"),
        (["@P2 " + TEST.format("P1")], "ab"),
        (["ISETP.GE.U32.AND P1, PT, R8, R9, PT"], "ab"),
        (["ISETP.GE.AND P1, PT, R8, R9, P2"], "ab"),
        (["PLOP3.LUT P1, PT, P0, PT, PT, 0x80, 0x0"], "b"),
        (["PLOP3.LUT P1, PT, P0, PT, PT, 0x8, 0x0"], "a"),
        (["PLOP3.LUT P1, PT, PT, PT, P0, 0x40, 0x0"], "a"),
        (["PLOP3.LUT P1, PT, PT, !P0, PT, 0x80, 0x0"], "a"),
        (["PLOP3.LUT P1, PT, P0, PT, PT, 0x88, 0x0"], "ab"),
        (["PLOP3.LUT P1, PT, P0, P2, PT, 0x80, 0x0"], "ab"),
        ([SAVE, "R2P PR, R11, 0x7f", RESTORE], "b"),
        ([SAVE, "VIADD R10, R10, 0x1", RESTORE], "ab"),
        (["P2R R10, PR, RZ, 0x3", RESTORE], "ab"),
        (["P2R R10, PR, R11, 0x1", RESTORE], "ab"),
        (["@P2 BRA 0x50", TEST.format("P1")], "ab"),
    ],
)
def test_a_guard_under_another_name(lines, written):
    assert outcome(A, TEST.format("P0"), f"@P0 {B}", *lines, f"@P1 {STORE}") == ("", written)


def test_a_guard_from_the_turn_before():
    start = A, "BRA 0x20", TEST.format("P0"), f"@!P0 {STORE}", f"@P0 {B}", "VIADD R8, R8, 0x1"
    assert outcome(*start, "@P2 BRA 0x20") == ("", "ab")


@pytest.mark.parametrize("leaving", ["@P0 EXIT P1", "@P0 BRA P1, 0x40", "@P0 BRA.DIV UR4, 0x40"])
def test_a_second_condition_may_let_a_thread_go_on(leaving):
    assert outcome(A, f"@P0 {B}", leaving, STORE) == ("", "ab")


def test_a_uniform_register_changes_for_the_whole_warp():
    lines = "ULDC.64 UR6, c[0x0][0x210]", B, "@P0 R2UR UR6, R2", "@P0 R2UR UR7, R3"
    assert outcome(*lines, "MOV R2, UR6", "MOV R3, UR7", f"@!P0 {STORE}") == ("", "ab")


@pytest.mark.parametrize(
    "overwrite",
    [
        "LDS.128 R0, [R8]",
        "LDSM.16.M88.4 R0, [R8]",
        "HMMA.16816.F32 R0, R8, R12, RZ",
        "DADD R2, R8, R10",
        "F2I.S64 R2, R8",
        "CS2R R2, SR_CLOCKLO",
        "LDS R3, [R8]",
        "LDC R3, c[0x0][0x21c]",
        "IADD3 R2, -R2, RZ, RZ",
        "LOP3.LUT R2, R2, 0xffff0000, RZ, 0xc0, !PT",
    ],
)
def test_half_a_pointer_is_no_pointer(overwrite):
    assert outcome(A, overwrite, STORE).startswith("it uses a")


def test_jump_table():
    lines = A, "BRX R8 -0x20", B, STORE
    assert outcome(*lines, jump_tables={1: (2, 3)}) == ("", "ab")
    assert outcome(*lines, jump_tables={1: (2,)}) == ("", "b")
    assert "jumps" in outcome(*lines)


def test_a_return_into_the_middle_of_a_block():
    lines = A, "MOV R8, 0x40", "@P0 RET.REL.NODEC R8 0x0", B, STORE
    assert outcome(*lines) == ("", "ab")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("FROB R2, R2", "does not know (FROB)"),
        ("STG.E desc[UR4][R2.U32+UR6], RZ", "does not know (STG.E)"),
        ("STG [R2], RZ", "does not know (STG)"),
        ("CCTL.E.RML2 [R2]", "does not know (CCTL.E.RML2)"),
        ("UTMASTG.2D [UR4], [UR8]", "tensor memory accelerator"),
        ("BRA 0x1000", "jumps"),
        ("RET.REL.NODEC R2 0x0", "jumps"),
        ("LDC.64 R2, c[0x0][0x238]", "past the end"),
        ("CS2R R2, SRZ", "does not come straight"),
    ],
)
def test_refusal(line, reason):
    assert reason in outcome(A, line, STORE)


def test_an_address_that_nothing_wrote():
    assert "does not come straight" in outcome(STORE)
