"""functions.txt, and the numbers that the shim copies from NVIDIA's headers, against those."""

import re
import subprocess

import pytest

from shim.harness import build_native  # isort: skip (it puts scripts/ on the path)
import generate_entries

TABLE = generate_entries.read_table()
CUDA = build_native.header_folder("cuda.h")
FEATURES = build_native.NATIVE / "intercept" / "features"
BLAS_SOURCES = [*(FEATURES / "blas").iterdir(), FEATURES / "reorder" / "operands.c"]
BLAS_HEADERS = "cublas_api.h", "cublasLt.h", "cublasXt.h"


@pytest.fixture(scope="module")
def driver():
    return generate_entries.declarations(CUDA / "cuda.h")


def prototypes(source, after="CUresult"):
    found = re.findall(rf"{after}\s+(cu\w+)\s*\(([^()]*)\)\s*;", source)
    return {name: [" ".join(each.split()) for each in listed.split(",")] for name, listed in found}


def test_every_driver_function_has_a_class(driver):
    names = {generate_entries.ABI_SUFFIX.sub("", name) for name in prototypes(driver)}
    assert len(names) > 400 and names <= TABLE.keys()


@pytest.mark.parametrize(
    "addition", ["CUresult cuNovel(int x);", "typedef CUresult (*PFN_cuNovel_v13990)(int x);"]
)
def test_an_unclassified_function_fails_the_build(driver, addition):
    with pytest.raises(SystemExit, match="cuNovel"):
        generate_entries.driver_functions(TABLE, driver + addition)


@pytest.mark.parametrize("header", ["cudaGL.h", "cudaEGL.h", "cudaVDPAU.h"])
def test_every_interop_function_has_a_class(header):
    names = re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", (CUDA / header).read_text())
    assert names and set(names) - TABLE.keys() <= {"cuWGLGetDevice"}  # Windows only


def assert_all(headers, conditions, *flags):
    source = "".join(f"#include <{header}>\n" for header in headers)
    source += "".join(f'_Static_assert({each}, "{each}");\n' for each in conditions)
    command = [*build_native.compiler(), "-fsyntax-only", "-w", f"-I{CUDA}", *flags, "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_handlers_forward_every_argument_whole(driver):
    """They pass on a word for each argument, in integer registers."""
    exports, _ = generate_entries.driver_functions(TABLE, driver)
    declared = prototypes(driver)
    types = {
        re.sub(r"\w+$", "", parameter)
        for function in exports
        if function.kind not in ("direct", "unknown")
        for parameter in declared[function.name]
        if "*" not in parameter and parameter != "void"
    }
    assert not [each for each in types if re.search("float|double", each)]
    words = dict.fromkeys(types, 1) | dict.fromkeys(
        (each for each in types if "CUipc" in each), generate_entries.IPC_HANDLE_WORDS
    )
    conditions = [f"sizeof({each}) <= 8 * {count}" for each, count in words.items()]
    assert_all(["cuda.h"], conditions, "-D__CUDA_API_VERSION_INTERNAL")


@pytest.fixture(scope="module")
def blas_folder():
    try:
        return build_native.header_folder("cublasLt.h")
    except SystemExit:
        pytest.skip("needs the nvidia-cublas wheel, which comes with PyTorch")


@pytest.fixture(scope="module")
def blas(blas_folder):
    text = "".join((blas_folder / header).read_text() for header in BLAS_HEADERS)
    return prototypes(re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL), "CUBLASWINAPI")


def test_every_blas_function_has_a_class(blas):
    assert len(blas) > 500 and sorted(blas.keys() - TABLE.keys()) == []


# What a parameter must be for each letter of a signature.
SCALAR = r"\* ?(alpha|beta)$"
LETTERS = {
    "h": r"cublas(Lt)?Handle_t \w+$",
    "i": r"(int|cudaDataType(_t)?|cublas\w+(_t|Attributes_t)) \w+$",
    "l": r"(long long int|u?int64_t|size_t) \w+$",
    "p": r"(const )?\w+ ?\* ?([ABCDxy]|workspace)$",
    "S": r"cudaStream_t \w+$",
    "o": r".*(\*|\[\])",
    "2": rf"const __half ?{SCALAR}",
    "4": rf"const float ?{SCALAR}",
    "8": rf"const (double|cuComplex) ?{SCALAR}",
    "G": rf"const cuDoubleComplex ?{SCALAR}",
    "x": rf"const void ?{SCALAR}",
    "T": r"cudaDataType Ctype$",
    "C": r"cublasComputeType_t computeType$",
    "M": r"cublasLtMatmulDesc_t \w+$",
    "D": r"cublasLt(MatmulDesc|MatrixLayout|MatmulPreference)_t \w+$",
    "A": r"const cublasLtMatmulAlgo_t ?\* ?algo$",
}


def test_blas_signatures_are_the_headers(blas):
    signed = {name for name, row in TABLE.items() if name.startswith("cublas") and row.signature}
    assert len(signed) > 30
    # Exported, but in no header.
    for name in signed - {"cublasSetEnvironmentMode"}:
        letters = TABLE[name].signature.partition("/")[0]
        for letter, parameter in zip(letters, blas[name], strict=True):
            assert re.match(LETTERS[letter], parameter), f"{name}: {parameter} is no {letter}"


def test_blas_constants_are_the_headers(blas_folder):
    prefixes = {
        "[RC]_": "CUDA_",
        "COMPUTE_": "CUBLAS_",
        "MATMUL_(?=SCALE_TYPE|POINTER_MODE)": "CUBLASLT_MATMUL_DESC_",
    }
    source = "".join(path.read_text() for path in BLAS_SOURCES)
    conditions = [
        f"{prefix}{name.removeprefix('MATMUL_')} == {value}"
        for start, prefix in prefixes.items()
        for name, value in re.findall(rf"\b({start}\w+) = (\d+)", source)
    ]
    assert len(conditions) > 15
    for name, kind in ("ALGORITHM", "Algo"), ("RESULT", "HeuristicResult"):
        [size] = re.findall(rf"{name}_BYTES = (\d+)", source)
        conditions.append(f"sizeof(cublasLtMatmul{kind}_t) == {size}")
    # The half-precision headers need another wheel.
    halves = "-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__", "-D__half=short", "-D__nv_bfloat16=short"
    assert_all(["cublasLt.h"], conditions, f"-idirafter{blas_folder}", *halves)
