"""The allow-list: every sm_90 opcode that the analysis understands, by what it does."""

import re


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


# These write no register, other than a predicate, and no memory outside their own block.
NO_RESULT = _set("""
    BAR BREAK BSSY BSYNC CGAERRBAR DEPBAR DSETP ENDCOLLECTIVE ERRBAR FCHK FENCE FSETP HSETP2 ISETP
    LDGDEPBAR MEMBAR NANOSLEEP NOP PLOP3 R2P UISETP UPLOP3 WARPGROUP YIELD
""")
# The result is a function of the operands.
ARITHMETIC = _set("""
    BMSK BREV DADD DFMA DMUL F2F F2FP F2I FADD FFMA FLO FMNMX FMUL FRND FSEL FSET HADD2 HFMA2
    HMNMX2 HMUL2 HSET2 I2F I2FP I2I I2IP IABS IADD3 IDP IMAD LEA LOP3 MOV MUFU P2R POPC PRMT R2UR
    SEL SGXT SHF UBMSK UFLO UIADD3 UIMAD ULEA ULOP3 UMOV UP2UR UPOPC UPRMT USEL USHF
    VABSDIFF4 VIADD VIADDMNMX VIMNMX VIMNMX3 VOTE VOTEU
""")
# The result comes from another thread, or from memory that only this launch can see.
PRIVATE_LOADS = _set("""
    ATOMS B2R BMOV DMMA ELECT HGMMA HMMA IMMA LDL LDS LDSM LEPC MATCH MOVM QSPC REDUX SHFL
""")
PRIVATE_STORES = _set("STL STS STSM")
SPECIAL_REGISTER_READS = _set("CS2R S2R S2UR")
CONSTANT_LOADS = _set("LDC ULDC")
# These reach device memory. Atomics are in both.
READS = _set("ATOM ATOMG LD LDG LDGSTS REDG")
WRITES = _set("ATOM ATOMG REDG ST STG")
RETURNS_MEMORY = _set("ATOM ATOMG LD LDG")

_DOUBLE = _set("DADD DFMA DMUL")
_WIDE_TYPES = _set("64 F64 S64 U64")
_REFUSALS = {
    r"TEX|TLD|TXD|TXQ|TMML|SU(LD|ST|ATOM|RED|QUERY)": "it uses a texture or a surface",
    r"UTMA|UBLK|SYNCS|ARRIVES": "it uses the tensor memory accelerator or asynchronous barriers",
    r"ACQBULK|PREEXIT": "it can overlap with the kernel before or after it",
    r"UCGABAR|STAS|REDAS": "it works across a cluster of blocks",
}


def refusal(opcode: str) -> str:
    reasons = (reason for pattern, reason in _REFUSALS.items() if re.match(pattern, opcode))
    return next(reasons, f"it has an instruction that APEX does not know ({opcode})")


def widths(name: str, modifiers: list[str]) -> tuple[int, int]:
    """How many registers the result takes, and how many each operand that is data."""
    if name in _DOUBLE:
        return 2, 2
    if name in ("F2F", "F2I", "I2F"):
        return _conversion_widths(name, modifiers)
    if name in ("DMMA", "HGMMA", "HMMA", "IMMA"):
        return _accumulator_width(name, modifiers), 1
    if name in ("LDSM", "STSM"):
        width = int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1
    elif name in ("CS2R", "LEPC"):
        width = 1 if "32" in modifiers else 2
    elif name == "MATCH":
        return 1, 1 if _WIDE_TYPES.isdisjoint(modifiers) else 2
    elif name in ("SHF", "USHF"):
        width = 1  # A 64-bit shift names both halves and yields one.
    elif "128" in modifiers or "F32x4" in modifiers or {"F16x8", "BF16x8"} & set(modifiers):
        width = 4
    else:
        width = 2 if {*_WIDE_TYPES, "F32x2", "F16x4", "BF16x4"} & set(modifiers) else 1
    return width, width


def _conversion_widths(name: str, modifiers: list[str]) -> tuple[int, int]:
    if name == "F2F":
        result, operand = (each for each in modifiers if re.fullmatch(r"B?F\d+", each))
        return 1 + (result == "F64"), 1 + (operand == "F64")
    real, integer = 1 + ("F64" in modifiers), 1 + ("S64" in modifiers or "U64" in modifiers)
    return (integer, real) if name == "F2I" else (real, integer)


def _accumulator_width(name: str, modifiers: list[str]) -> int:
    shape, kind = [*(each for each in modifiers if each != "SP"), ""][:2]
    if name == "HGMMA":
        return int(shape.split("x")[1]) // {"F32": 2, "F16": 4}[kind]
    rows = 16 if shape.startswith("16") else 8
    bits = {"DMMA": 64, "IMMA": 32}.get(name) or {"F32": 32, "F16": 16}[kind]
    # A tile of 8 columns, spread over a warp's 32 threads in registers of 32 bits.
    return rows * 8 * bits // (32 * 32)
