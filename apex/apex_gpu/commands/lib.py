import click

from apex_gpu.paths import SHIM


@click.command()
def command() -> None:
    """Print the path of libapex.so, for LD_PRELOAD."""
    click.echo(SHIM)
