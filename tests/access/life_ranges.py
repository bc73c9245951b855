"""nvdisasm's own account of the registers that each instruction writes and reads."""

import re

from apex_gpu.services.scheduler.access.decode import decode
from apex_gpu.services.scheduler.access.instruction import Choice, Constant, Flow, Sum
from apex_gpu.services.scheduler.access.result import Unresolved
from apex_gpu.services.scheduler.access.tools import run_tool

PREFIXES = {"GPR": "R", "UGPR": "UR", "PRED": "P", "UPRED": "UP"}
INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;")


def marked_instructions(cubin):
    """Yields each instruction's text, the registers that it writes and those that it reads."""
    header, columns = [], {}
    for line in run_tool("nvdisasm", "--print-code", "-lrm", "narrow", cubin).splitlines():
        code, _, table = line.partition("// |")
        if found := INSTRUCTION.match(code):
            columns, header = (_columns(header) if header else columns), []
            marks = {name: table[place] for place, name in columns.items()}
            written = {name for name, mark in marks.items() if mark in "^x"}
            yield found[1], written, {name for name, mark in marks.items() if mark in "vx"}
        elif "GPR" in table:
            header = [table]
        elif header and table and not code.strip():
            header.append(table)


def _columns(header):
    """Register numbers are written downwards, a digit a row."""
    columns, start = {}, 0
    for title in header[0].split("|")[:-1]:
        for place in range(start, start + len(title)):
            if digits := "".join(row[place] for row in header[1:] if row[place].isdigit()):
                columns[place] = f"{PREFIXES[title.strip()]}{int(digits)}"
        start += len(title) + 1
    return columns


def registers_in(*expressions):
    found = set()
    for each in expressions:
        if isinstance(each, str):
            found.add(each)
        elif isinstance(each, Sum):
            found |= registers_in(*(operand for group in each for operand in group))
        elif isinstance(each, Choice):
            found |= registers_in(each.chosen, each.otherwise)
        elif isinstance(each, Constant):
            found |= registers_in(each.subscript)
    return found


def disagreements(cubin):
    """Yields each instruction that the decoder accepts, with what it got wrong, if anything."""
    for text, written, read in marked_instructions(cubin):
        try:
            ours = decode(text)
        except Unresolved:
            continue
        if ours.flow is not Flow.NEXT:
            continue
        results = {name for name, _ in ours.results}
        wrong = {f"writes {name}" for name in written - results - set(ours.changed_predicates)}
        wrong |= {f"does not write {name}" for name in results - written}
        if ours.address:
            halves = registers_in(ours.address.low, ours.address.high)
            wrong |= {f"does not read {name}" for name in halves - read}
        if ours.address or (ours.results and not ours.stored):
            sources = registers_in(*(each for _, each in ours.results), *ours.stored)
            sources |= halves if ours.address else set()
            # Predicates, descriptors and places in shared or local memory have no bearing.
            others = re.findall(r"desc\[UR(\d+)\]", text)
            ignored = {f"UR{int(number) + part}" for number in others for part in (0, 1)}
            if not ours.address or "LDGSTS" in text:
                ignored |= set(re.findall(r"U?R\d+", "".join(re.findall(r" \[.*?\]", text)[:1])))
            missed = read - sources - ignored - (results if ours.guard else set())
            wrong |= {f"reads {name}" for name in missed if "P" not in name}
        yield text, wrong
