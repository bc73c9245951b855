"""Turns native/intercept/{functions,libc}.txt and cuda.h into the shim's tables and linker map.

python scripts/generate_entries.py CUDA_H OUTPUT_FOLDER
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from build_native import NATIVE, compiler, target_processor

LIBRARY_PREFIXES = {
    "cublasLt": "libcublasLt",
    "cublas": "libcublas",
    "cupti": "libcupti",
    "cuda": "libcudart",
}
MAJORS = (12, 13)
# glibc binds an unversioned reference to the first version node, even a hidden one, while dlsym
# skips it. Linked programs therefore reach APEX, and look-ups see only what they would without it.
DRIVER_VERSION = "APEX_DRIVER"
VERSIONS = [DRIVER_VERSION, *(f"{lib}.so.{m}" for lib in LIBRARY_PREFIXES.values() for m in MAJORS)]
# Each processor's oldest symbol version, which stands for all that came before it.
GLIBC_BASES = {"x86_64": "2.2.5", "aarch64": "2.17"}

ABI_SUFFIX = re.compile(r"(_v\d+)?(_pt(ds|sz))?$")
# x86-64 passes an IPC handle on the stack. Arm passes its address, and ignores the extra words.
IPC_HANDLE_WORDS = 8
REGISTER_WORDS = 6
# How an argument names device memory. "-" stands for not at all.
ADDRESS_LETTERS = {
    r"CUdeviceptr(_v2)? \w": "p",
    r"const CUDA_MEMCPY2D(_v2)? ?\*": "2",
    r"const CUDA_MEMCPY3D(_v2)? ?\*": "3",
    r".*CUDA_MEMCPY3D_(PEER|BATCH_OP)|CUdeviceptr(_v2)? ?\* ?dsts": "?",  # in any context
}


@dataclass(frozen=True, order=True)
class Function:
    name: str
    library: int = 0  # index into VERSIONS
    since: int = 0  # for cuGetProcAddress: the CUDA version that brought this ABI
    per_thread: bool = False
    kind: str = "unknown"
    signature: str = ""
    arity: int = 0
    words: int = 0  # to forward: enough for every ABI of the name
    stream: int = -1
    addresses: str = ""


def expand_braces(pattern: str) -> list[str]:
    innermost = re.search(r"\{([^{}]*)\}", pattern)
    if not innermost:
        return [pattern]
    before, after = pattern[: innermost.start()], pattern[innermost.end() :]
    names = (n for part in innermost[1].split(",") for n in expand_braces(before + part + after))
    return list(dict.fromkeys(names))


def without_comments(name: str) -> str:
    return re.sub(r"#.*", "", (NATIVE / "intercept" / name).read_text())


def read_classes() -> dict[str, tuple[str, str]]:
    """Each class's handler, and its traits as a C expression."""
    found = re.findall(r"\[(\w+)=?(\w*):?([\w,]*)\]", without_comments("functions.txt"))
    return {
        name: (handler or name, "|".join(f"TRAIT_{t.upper()}" for t in traits.split(",") if t))
        for name, handler, traits in found
    }


def used_driver_functions() -> list[str]:
    sources = (path.read_text() for path in (NATIVE / "intercept").rglob("*.[ch]"))
    return sorted({name for text in sources for name in re.findall(r"driver\.(cu\w+)", text)})


def macro(name: str, items: Iterable[str]) -> str:
    return f"#define {name}(X) {' '.join(f'X({item})' for item in items)}\n"


def read_table() -> dict[str, Function]:
    table: dict[str, Function] = {}
    kind = ""
    for word in without_comments("functions.txt").split():
        if word.startswith("["):
            kind = re.split("[=:]", word.strip("[]"))[0]
            continue
        pattern, _, signature = word.partition("=")
        for name in expand_braces(pattern):
            if name in table:
                raise SystemExit(f"functions.txt lists {name} twice")
            table[name] = Function(name, kind=kind, signature=signature)
    return table


def preprocessed(header: Path, *flags: str) -> str:
    return subprocess.check_output([*compiler(), "-E", "-P", *flags, header], text=True)


def declarations(header: Path) -> str:
    """cuda.h and its typedefs, with the ABIs that the header hides from new programs."""
    typedefs = header.with_name("cudaTypedefs.h")
    return preprocessed(typedefs, "-D__CUDA_API_VERSION_INTERNAL", f"-I{header.parent}")


def address_letter(parameter: str) -> str:
    return next((v for k, v in ADDRESS_LETTERS.items() if re.match(k, parameter)), "-")


def with_parameters(row: Function, parameters: str, per_thread: bool) -> Function:
    items = [] if parameters.strip() == "void" else [p.strip() for p in parameters.split(",")]
    words = len(items)
    if any(re.match(r"CUipc\w+Handle\w* \w", item) for item in items):
        words = REGISTER_WORDS + IPC_HANDLE_WORDS
    streams = [i for i, item in enumerate(items) if re.match(r"CUstream \w", item)]
    # Handlers forward integer registers only, and take device pointers and sizes for 64 bits.
    opaque = any(re.match(r"CUdeviceptr_v1|unsigned int \*free|float \w", item) for item in items)
    return replace(
        row,
        kind="unknown" if opaque and row.kind != "direct" else row.kind,
        per_thread=per_thread,
        arity=len(items),
        words=words,
        stream=streams[0] if streams else -1,
        addresses="".join(map(address_letter, items)).rstrip("-"),
    )


def driver_functions(
    table: dict[str, Function], source: str
) -> tuple[list[Function], list[Function]]:
    """The driver's exported symbols, and the ABIs that cuGetProcAddress can return."""
    symbols: dict[str, list[Function]] = defaultdict(list)
    abis: dict[str, list[Function]] = defaultdict(list)

    def row(name: str) -> Function:
        if name not in table:
            raise SystemExit(f"cuda.h has {name}, which functions.txt does not classify")
        return table[name]

    for symbol, parameters in re.findall(r"CUresult\s+(cu\w+)\s*\(([^)]*)\)\s*;", source):
        base = ABI_SUFFIX.sub("", symbol)
        function = with_parameters(row(base), parameters, symbol.endswith(("_ptds", "_ptsz")))
        symbols[base].append(replace(function, name=symbol))
    typedef = r"\*PFN_(cu\w+?)_v(\d{4,})(_pt..)?\)\s*\(([^)]*)\)"
    for base, since, per_thread, parameters in re.findall(typedef, source):
        function = with_parameters(row(base), parameters, bool(per_thread))
        abis[base].append(replace(function, since=int(since)))

    exports, procs = set(), set()
    for name, function in table.items():
        if not re.match(r"cu[A-Z]", name):
            continue
        if not symbols[name] and function.kind not in ("direct", "unknown"):
            raise SystemExit(f"functions.txt has {name}, which cuda.h lacks")
        words = max((f.words for f in symbols[name] + abis[name]), default=0)
        exports |= {replace(f, words=words) for f in symbols[name] or [function]}
        procs |= {replace(f, words=words) for f in abis[name]}
    return list(exports), list(procs)


def library_functions(table: dict[str, Function]) -> Iterator[Function]:
    for name, function in table.items():
        library = next((lib for p, lib in LIBRARY_PREFIXES.items() if name.startswith(p)), None)
        arity = len(function.signature.partition("/")[0])
        for major in MAJORS if library else ():
            index = VERSIONS.index(f"{library}.so.{major}")
            yield replace(function, library=index, arity=arity, words=arity)


def libc_functions(base: str) -> Iterator[tuple[str, str, list[str]]]:
    """The rows of libc.txt, with this processor's symbol versions."""
    for line in without_comments("libc.txt").splitlines():
        if line:
            name, hook, *numbers = line.split()
            own = {max(n, base, key=lambda v: [*map(int, v.split("."))]) for n in numbers}
            # A reference without a version means the oldest one.
            unversioned = [DRIVER_VERSION] if base in own else []
            yield name, hook, [*unversioned, *(f"GLIBC_{number}" for number in sorted(own))]


def gnu_hash(name: str) -> int:
    return reduce(lambda value, letter: (value * 33 + letter) % 2**32, name.encode(), 5381)


def c_rows(functions: list[Function]) -> str:
    classes = read_classes()
    return "".join(
        f'{{"{f.name}", "{f.signature}", {f.since}, CLASS_{f.kind}, {classes[f.kind][1] or 0}, '
        f"{f.library}, {f.arity}, {f.words}, {f.stream}, {int(f.per_thread)}, "
        f'"{f.addresses}"}},\n'
        for f in functions
    )


def generate(header: Path, output: Path) -> None:
    table = read_table()
    exports, procs = driver_functions(table, declarations(header))
    exports = sorted([*exports, *library_functions(table)])
    handlers = {kind: handler for kind, (handler, _) in read_classes().items()}
    versions = ", ".join(f'"{version}"' for version in VERSIONS)
    base = GLIBC_BASES[target_processor()]
    libc = list(libc_functions(base))
    nodes = dict.fromkeys([*VERSIONS, *(version for *_, own in libc for version in own)])
    files = {
        "table.h": f"#define EXPORT_COUNT {len(exports)}\n"
        f"#define LIBRARY_VERSIONS {versions}\n"
        f'#define UNVERSIONED "{DRIVER_VERSION}"\n#define GLIBC_BASE_VERSION "GLIBC_{base}"\n'
        + macro("EACH_CLASS", map(", ".join, handlers.items()))
        + macro("EACH_HANDLER", dict.fromkeys(handlers.values()))
        + macro("EACH_USED_FUNCTION", used_driver_functions())
        + macro("EACH_LIBC_FUNCTION", (name for name, *_ in libc)),
        "hashes.inc": "".join(f"{gnu_hash(f.name)}U,\n" for f in exports),
        "exports.inc": c_rows(exports),
        "procs.inc": c_rows(sorted(procs)),
        "stubs.inc": "".join(
            f'export "{f.name}@{VERSIONS[f.library]}"\nstub {index}\n'
            for index, f in enumerate(exports)
        ),
        "libc.inc": "".join(
            "".join(f'export "{name}@{version}"\n' for version in own) + f"forward {hook}\n"
            for name, hook, own in libc
        ),
        "exports.map": f"{DRIVER_VERSION} {{ local: apex_export_*; }};\n"
        + "".join(f"{version} {{}};\n" for version in list(nodes)[1:]),
    }
    output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (output / name).write_text(text)


if __name__ == "__main__":
    generate(Path(sys.argv[1]), Path(sys.argv[2]))
