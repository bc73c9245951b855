"""A register that an instruction writes unnoticed would keep a pointer that it no longer holds."""

from access.known import compile_image
from access.life_ranges import disagreements


def vector(prefix, count):
    return "{" + ", ".join(f"{prefix}{number}" for number in range(count)) + "}"


def mma(shape, types, kind, results, left, right):
    tile, source = vector(kind, results), "d" if kind == "d" else "r"
    operands = tile, vector(source, left), vector(source, right), tile
    return f"mma.sync.aligned.{shape}.row.col.{types} {', '.join(operands)};"


def wgmma(columns, kind):
    tile = vector("f", columns // 2) if kind == "f32" else vector("r", columns // 4)
    return (
        "wgmma.fence.sync.aligned; "
        f"wgmma.mma_async.sync.aligned.m64n{columns}k16.{kind}.f16.f16 "
        f"{tile}, l0, l1, 1, 1, 1, 0, 0;"
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    )


PTX = [
    mma("m16n8k16", "f32.f16.f16.f32", "f", 4, 4, 2),
    mma("m16n8k16", "f16.f16.f16.f16", "r", 2, 4, 2),
    mma("m16n8k8", "f32.tf32.tf32.f32", "f", 4, 4, 2),
    mma("m8n8k16", "s32.s8.s8.s32", "r", 2, 1, 1),
    mma("m16n8k32", "s32.u8.s8.s32", "r", 4, 4, 2),
    mma("m8n8k4", "f64.f64.f64.f64", "d", 2, 1, 1),
    mma("m16n8k4", "f64.f64.f64.f64", "d", 4, 2, 1),
    wgmma(16, "f32"),
    wgmma(16, "f16"),
    *(f"ldmatrix.sync.aligned.m8n8.x{n}.shared.b16 {vector('r', n)}, [r7];" for n in (1, 2, 4)),
    "movmatrix.sync.aligned.m8n8.trans.b16 r0, r1;",
    "match.any.sync.b64 r0, l1, -1;",
    "match.all.sync.b64 r0|p, l1, -1; selp.b32 r1, 1, 2, p;",
    "elect.sync r0|p, -1; selp.b32 r1, 1, 2, p;",
    "redux.sync.add.s32 r0, r1, -1;",
    "vote.sync.ballot.b32 r0, p, -1;",
    "mov.u64 l0, %clock64; mov.u32 r0, %clock;",
    f"atom.global.add.v4.f32 {vector('f', 4)}, [l0], {vector('f', 4)};",
    f"atom.global.add.v2.f32 {vector('f', 2)}, [l0], {vector('f', 2)};",
    f"atom.global.add.noftz.v4.f16x2 {vector('r', 4)}, [l0], {vector('r', 4)};",
    f"atom.global.add.noftz.v2.bf16x2 {vector('r', 2)}, [l0], {vector('r', 2)};",
    f"red.global.add.v4.f32 [l0], {vector('f', 4)};",
    "{.reg .b128 q; mov.b128 q, {l1, l2}; atom.global.cas.b128 q, [l0], q, q;"
    "mov.b128 {l1, l2}, q;}",
    "atom.add.f64 d0, [l0], d1; atom.global.max.s64 l1, [l2], l3;",
    "atom.shared.exch.b64 l0, [r0], l1;",
    "cvt.rn.f64.s64 d0, l0; cvt.rn.f32.u64 f0, l1; cvt.rn.f64.s32 d1, r0;",
    "cvt.rzi.s64.f32 l0, f0; cvt.rzi.s32.f64 r0, d0; cvt.rzi.u64.f64 l1, d1;",
    "cvt.f64.f32 d0, f0; cvt.rn.f32.f64 f1, d1; cvt.rni.f64.f64 d2, d3;",
    "{.reg .b16 h; cvt.rn.f16.f64 h, d0; cvt.f64.f16 d1, h;}",
    "cvt.sat.s8.s32 r0, r1; cvt.pack.sat.u8.s32.b32 r2, r3, r4, r5;",
    "vabsdiff.u32.u32.u32 r0, r1, r2; vabsdiff4.u32.u32.u32.add r3, r4, r5, r6;",
    "div.rn.f64 d0, d1, d2; sqrt.rn.f64 d3, d4; div.s64 l0, l1, l2; mul.hi.u64 l3, l4, l5;",
    "shr.s64 l0, l1, r0; shl.b64 l2, l3, r1; bfind.u64 r2, l4; bmsk.clamp.b32 r3, r4, r5;",
    "cvt.u32.u64 r0, at; bmsk.clamp.b32 r0, r0, r0; add.s32 r0, r0, r1;",
]
TYPES = {"r": "b32", "l": "b64", "f": "f32", "d": "f64"}


def kernel(number, body):
    """Every register comes from memory and goes back, so that the compiler removes nothing."""
    registers = [(f"{prefix}{n}", kind) for prefix, kind in TYPES.items() for n in range(8)]
    lines = [f".visible .entry k{number}(.param .u64 data) {{", ".reg .b64 at; .reg .pred p;"]
    lines += [f".reg .{kind} {name};" for name, kind in registers]
    lines += ["ld.param.u64 at, [data];"]
    places = [(name, kind, f"[at+{8 * n}]") for n, (name, kind) in enumerate(registers)]
    lines += [f"ld.volatile.global.{kind} {name}, {place};" for name, kind, place in places]
    lines += ["setp.ne.b32 p, r7, 0;", body]
    lines += [f"st.volatile.global.{kind} {place}, {name};" for name, kind, place in places]
    return "\n".join([*lines, "ret; }\n"])


def assert_agreement(cubin):
    checked = dict(disagreements(cubin))
    assert not {text: wrong for text, wrong in checked.items() if wrong}
    return {text.split()[text.startswith("@")].split(".")[0] for text in checked}


def test_wide_and_rare_instructions(tmp_path):
    source = tmp_path / "instructions.ptx"
    header = ".version 8.5\n.target sm_90a\n.address_size 64\n"
    source.write_text(header + "".join(kernel(*each) for each in enumerate(PTX)))
    seen = assert_agreement(compile_image(tmp_path, "-cubin", "-arch=sm_90a", source=source))
    assert seen >= {"ATOMG", "DMMA", "F2F", "F2I", "HGMMA", "HMMA", "I2F", "IMMA", "LDSM", "MATCH"}


def test_everyday_instructions(cubin):
    assert assert_agreement(cubin) >= {"IMAD", "LDG", "LDGSTS", "LEA", "STG", "ULDC"}
