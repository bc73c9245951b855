"""Attaches the dashboard to whatever runs under APEX, with no terminal, and saves it as an SVG."""

import asyncio
import os
import re
from pathlib import Path

import click

from apex_gpu.cli import invoke
from apex_gpu.errors import ApexError
from apex_gpu.support.option_types import Seconds
from apex_gpu.views.dashboard.app import Dashboard
from apex_gpu.views.dashboard.history import live_snapshots


async def picture(seconds: float, interval: float, size: tuple[int, int]) -> str:
    dashboard = Dashboard(live_snapshots(False, interval))
    async with dashboard.run_test(size=size) as pilot:
        await pilot.pause(seconds)
        await pilot.pause()
        if not dashboard.query_one("#selected").display:
            raise ApexError("no process is running under APEX, so there is nothing to picture")
        return dashboard.export_screenshot(simplify=True)


def self_contained(svg: str) -> str:
    """Rich links to a web font. The text is placed by position, so any monospace font will do."""
    svg = re.sub(r"@font-face\s*\{.*?\}|<!--.*?-->", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code, monospace", "Menlo, DejaVu Sans Mono, Consolas, monospace")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seconds", default=15.0, type=Seconds(600), help="How long to watch first.")
@click.option("--interval", default=0.5, type=Seconds(60), help="Between points of the plots.")
@click.option("--columns", default=112, type=click.IntRange(40, 400))
@click.option("--rows", default=34, type=click.IntRange(20, 200))
def command(output: Path, seconds: float, interval: float, columns: int, rows: int) -> None:
    os.environ.pop("NO_COLOR", None)
    svg = asyncio.run(picture(seconds, interval, (columns, rows)))
    output.write_text(self_contained(svg), encoding="utf-8")


if __name__ == "__main__":
    invoke(command, "dashboard_picture.py")
