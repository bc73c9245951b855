"""Command lines that run a module of APEX in another process."""

import sys

# `-m` would search the working directory first, where a user's random.py hides the standard one.
_RUN_MODULE = (
    "import sys; sys.path = [*filter(None, sys.path)]; "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def module_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-c", _RUN_MODULE, module, *arguments]


def apex_command(*arguments: str) -> list[str]:
    return module_command("apex_gpu", *arguments)
