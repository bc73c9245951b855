"""The examples that end each command's help."""

import click

EXAMPLES = {
    "apex": ["apex demo", "apex run -- python train.py", "apex run --help"],
    "apex bench": ["apex bench --json results.json", "apex bench launch --simulate"],
    "apex bench accuracy": ["apex bench accuracy --only launch-bound"],
    "apex bench control": ["apex bench control"],
    "apex bench endurance": ["apex bench endurance --seconds 3600"],
    "apex bench governor": ["apex bench governor curves.csv --max-slowdown 5 --seeds 5"],
    "apex bench launch": ["apex bench launch --contenders run,observe --rounds 5"],
    "apex bench list": ["apex bench list"],
    "apex bench memory": ["apex bench memory --only cupy,empty-cache"],
    "apex bench oracle": ["apex bench oracle --json oracle.json"],
    "apex bench programs": ["apex bench programs --only launch-bound --contenders run"],
    "apex bench scheduler": ["apex bench scheduler --only chains --rounds 3"],
    "apex bench scrape": ["apex bench scrape"],
    "apex bench width": ["apex bench width --only report,status"],
    "apex compare": [
        "apex compare -- python train.py --epochs 1",
        "apex compare --steps 200 -- python train.py",
    ],
    "apex completion": [
        'eval "$(apex completion bash)"   # in ~/.bashrc',
        'eval "$(apex completion zsh)"    # in ~/.zshrc',
        "apex completion fish | source    # in ~/.config/fish/config.fish",
    ],
    "apex bench architectures": ["apex bench architectures --only timm --measure bits"],
    "apex bench whole": ["apex bench whole --only trainer"],
    "apex demo": ["apex demo", "apex demo --simulate"],
    "apex doctor": ["apex doctor"],
    "apex govern": ["apex govern --max-slowdown 5 --dry-run", "sudo apex govern --max-slowdown 5"],
    "apex kernel": ["apex kernel install"],
    "apex kernel install": [
        "apex kernel install",
        "apex kernel install --python .venv/bin/python --name spill --enable spill",
    ],
    "apex kernel start": ["apex kernel start -- python -m ipykernel_launcher -f kernel.json"],
    "apex lib": ["LD_PRELOAD=$(apex lib) python train.py"],
    "apex off": ["apex off", "apex off 12345"],
    "apex report": ["apex report recording", "apex report recording --perfetto timeline.json"],
    "apex run": [
        "apex run -- python train.py",
        "apex run --enable graphs -- python train.py",
        "apex run --report report-%h.json -- torchrun --nproc-per-node 8 train.py",
        "apex run --disable all --enable submit -- python train.py",
    ],
    "apex serve": ["apex serve", "apex serve --host 0.0.0.0 --all-users"],
    "apex status": ["apex status", "apex status --json"],
    "apex-dashboard": ["apex-dashboard", "apex-dashboard --once"],
}


def add_examples(command: click.Command, path: str) -> None:
    """Also to the subcommands that are already loaded."""
    if lines := EXAMPLES.get(path):
        # \b keeps click from wrapping the paragraph.
        command.epilog = "\n  ".join(["\b\nExamples:", *lines])
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            add_examples(subcommand, f"{path} {name}")
