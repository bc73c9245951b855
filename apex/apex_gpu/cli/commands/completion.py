import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that gives a shell tab completion.

    Load it from the shell's start-up file; in zsh, after compinit.
    """
    from click.shell_completion import get_completion_class

    from apex_gpu.cli import apex
    from apex_gpu.cli.dashboard import command as dashboard

    completer = get_completion_class(shell)
    assert completer
    for name, program in (("apex", apex), ("apex-dashboard", dashboard)):
        variable = f"_{name}_COMPLETE".replace("-", "_").upper()
        script = completer(program, {}, name, variable).source()
        # click's fish script would cut a list of features, or a path, at its first comma.
        click.echo(script.replace('string split ","', 'string split --max 1 ","'))
