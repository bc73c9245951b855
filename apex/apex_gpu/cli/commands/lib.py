import os

import click


@click.command()
def command() -> None:
    """Print the path of libapex.so, for LD_PRELOAD."""
    from apex_gpu.job.loader import loadable
    from apex_gpu.paths import SHIM

    click.echo(os.fsencode(loadable(SHIM)))
