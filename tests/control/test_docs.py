"""The manual names every command, option and variable, and nothing that does not exist."""

import re
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from control.command_lines import COMMANDS, check_command_lines

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
MANUAL = [ROOT / "README.md", *DOCS]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]
FOLDERS = ("apex", "dashboards", "docs", "native", "scripts", "tests")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [each for block in blocks for each in (block, *(block.children or ()))]


def code(page, *kinds):
    kinds = kinds or ("code_block", "fence", "code_inline")
    texts = (each.content.replace("\\\n", "") for each in tokens(page) if each.type in kinds)
    return [line for text in texts for line in text.splitlines()]


def anchors(page):
    found = tokens(page)
    headings = (found[at + 1] for at, each in enumerate(found) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", each.content.lower()).replace(" ", "-") for each in headings}


def links(page):
    targets = (each.attrs.get("href") or each.attrs.get("src") for each in tokens(page))
    local = (each.partition("#") for each in targets if each and "://" not in each)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in local]


@cache
def source_text(folders=FOLDERS):
    files = (each for folder in folders for each in (ROOT / folder).rglob("*"))
    wanted = (each for each in files if each.suffix in (".py", ".c", ".h", ".sh"))
    return "".join(each.read_text(encoding="utf-8") for each in wanted)


def manual_code():
    return "\n".join(line for page in MANUAL for line in code(page))


@each_page
def test_command_lines_parse(page):
    for line in code(page, "code_block", "fence"):
        if not line.startswith("apex:"):
            check_command_lines(line)
    for span in code(page, "code_inline"):
        check_command_lines(span, may_be_partial=True)


@pytest.mark.parametrize(
    "line",
    [
        "apex runs -- CMD",
        "sudo X=1 apex run --reprot a -- CMD",
        "true && apex run --enable warp -- CMD",
        "apex compare -n 1 -- CMD",
        "apex bench programs --only nothing",
        "X=$(apex lib extra) CMD",
        "apex report",
    ],
)
def test_a_wrong_command_line_would_be_noticed(line):
    with pytest.raises(AssertionError):
        check_command_lines(line)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


@each_page
def test_files_and_variables_exist(page):
    text = "\n".join(code(page))
    for path in re.findall(rf"(?<![\w/-])(?:{'|'.join(FOLDERS)})/[\w./-]*", text):
        assert (ROOT / path).exists(), path
    for variable in re.findall(r"\bAPEX_[A-Z_]+", text):
        assert variable in source_text(), variable


def test_a_readme_leads_to_every_page():
    """A subfolder's README lists its pages, and the project's lists the rest."""
    for page in DOCS:
        index = page.with_name("README.md")
        if index == page or not index.exists():
            index = ROOT / "README.md"
        assert page in {target for target, _ in links(index)}, page


def test_every_command_is_in_the_manual():
    for path in COMMANDS:
        assert re.search(rf"{path}(?![\w-])", manual_code()), path


def test_every_variable_is_in_the_manual():
    """Names that end in `_` are prefixes."""
    used = set(re.findall(r'"(APEX_[A-Z_]*[A-Z])"', source_text(("apex", "native"))))
    assert used and used <= set(re.findall(r"\bAPEX_[A-Z_]+", manual_code()))


def test_every_option_is_in_the_manual():
    """The benchmarks' options are in their help alone."""
    words = set(re.findall(r"--[\w-]+", manual_code()))
    for path, command in COMMANDS.items():
        for parameter in () if path.startswith("apex bench") else command.params:
            assert words >= {each for each in parameter.opts if each.startswith("--")}, path
