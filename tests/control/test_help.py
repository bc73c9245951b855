"""Help and shell completion."""

import re
import shutil
import subprocess
import sys

import pytest

from apex_gpu import cli
from apex_gpu.cli.examples import EXAMPLES
from apex_gpu.job.features import OFF_BY_DEFAULT, ON_BY_DEFAULT
from control.command_lines import COMMANDS, check_command_lines


def test_the_examples_are_those_of_the_commands():
    assert EXAMPLES.keys() == COMMANDS.keys()


@pytest.mark.parametrize("path", COMMANDS)
def test_help_ends_with_examples_that_parse(path, capsys, monkeypatch):
    program, *words = path.split()
    monkeypatch.setattr("sys.argv", [program, *words, "--help"])
    with pytest.raises(SystemExit):
        cli.invoke(COMMANDS[program], program)
    shown = capsys.readouterr().out.partition("Examples:")[2]
    assert COMMANDS[path].help
    for example in EXAMPLES[path]:
        assert path in example and example in shown
        assert check_command_lines(example)


def test_the_help_of_run_has_every_feature_on_its_side():
    on, off = re.search(r"Features:(.*);(.*)are off", COMMANDS["apex run"].help, re.S).groups()
    assert set(re.findall(r"\w+", on)) >= ON_BY_DEFAULT
    assert set(re.findall(r"\w+", off)) >= OFF_BY_DEFAULT


# Each loads the script as documented, and prints what it offers for the line in $LINE.
SHELLS = {
    "bash": """eval "$(apex completion bash)"
        compopt() { compgen -f -- "${COMP_WORDS[-1]}"; }
        COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        [[ $(complete -p $COMP_WORDS) =~ -F\\ ([^ ]+) ]] && ${BASH_REMATCH[1]} $COMP_WORDS
        printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": """autoload compinit; compinit -u -D; eval "$(apex completion zsh)"
        _describe() { print -l -- $completions_with_descriptions }
        compadd() { print -l -- $completions }
        _path_files() { print -l -- $words[-1]* }
        words=(${=LINE}); CURRENT=$#words; $_comps[$words[1]]""",
    "fish": 'apex completion fish | source; complete --do-complete "$LINE"',
}
OFFERS = {
    "apex ker": "kernel",
    "apex kernel install --disp": "--display-name",
    "apex run --enable l2,sp": "l2,spill",
    "apex run -- apex-d": "apex-dashboard",
    "apex run -- python tra": "train.py",
    "apex-dashboard --on": "--once",
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.slow
def test_a_real_shell_completes(shell, apex_command, sim_env, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    for name, module in (("apex", "apex_gpu"), ("apex-dashboard", "apex_gpu.cli.dashboard")):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec "{apex_command[0]}" -m {module} "$@"\n')
        (tmp_path / name).chmod(0o755)
    (tmp_path / "train.py").touch()
    env = {**sim_env, "PATH": f"{tmp_path}:{sim_env['PATH']}", "HOME": str(tmp_path)}
    for line, expected in OFFERS.items():
        done = subprocess.run(
            [shell, "-c", SHELLS[shell]],
            env={**env, "LINE": line},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.stdout.startswith(expected) and not done.stderr, (line, done)


def test_help_loads_no_library_but_click():
    script = (
        "import atexit, sys; before = set(sys.modules); from apex_gpu.cli import main; "
        "atexit.register(lambda: print(*sys.modules.keys() - before, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    loaded = {name.partition(".")[0] for name in done.stderr.split()}
    assert loaded - sys.stdlib_module_names == {"apex_gpu", "click"}
