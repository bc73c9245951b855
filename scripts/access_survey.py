"""Prints the share of a library's kernels that access analysis resolves, and why not the rest."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from apex_gpu.services.scheduler.access import Barrier, fatbin
from apex_gpu.services.scheduler.access.batch import analyse_kernels
from apex_gpu.services.scheduler.access.cache import Cache
from apex_gpu.services.scheduler.access.cubin import ARCHITECTURE, Cubin, Kernel
from apex_gpu.services.scheduler.access.elf import Elf
from apex_gpu.services.scheduler.access.image import cubins_for
from apex_gpu.services.scheduler.access.result import Unresolved


def library_kernels(library: Path) -> Iterator[tuple[Cubin, str]]:
    images, start = Elf(library.read_bytes()).read(".nv_fatbin"), 0
    while (start := images.find(fatbin.MAGIC, start)) >= 0:
        end = start + fatbin.size(images, start)
        try:
            cubins = cubins_for(images[start:end], ARCHITECTURE)
        except Unresolved:
            cubins = []
        yield from ((cubin, name) for cubin in cubins for name in cubin.names())
        start = end


@click.command(help=__doc__)
@click.argument("libraries", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--sample", default=1000, type=click.IntRange(1), help="Kernels from each library.")
@click.option("--seed", default=0, help="Chooses the sample.")
def main(libraries: tuple[Path, ...], sample: int, seed: int) -> None:
    for library in libraries:
        everything = list(library_kernels(library))
        chosen = random.Random(seed).sample(everything, min(sample, len(everything)))
        outcomes: Counter[str] = Counter()
        kernels: list[Kernel] = []
        for cubin, name in chosen:
            try:
                kernels.append(cubin.kernel(name))
            except Unresolved as error:
                outcomes[str(error)] += 1
        with TemporaryDirectory() as folder:
            started = time.perf_counter()
            results = analyse_kernels(kernels, Cache(Path(folder)))
            seconds = time.perf_counter() - started
        outcomes.update(
            each.reason if isinstance(each, Barrier) else "resolved" for each in results
        )
        print(f"{library.name}: {len(chosen)} of {len(everything)} kernels, in {seconds:.0f} s")
        for outcome, count in outcomes.most_common():
            print(f"  {count / len(chosen):6.1%}  {outcome}")


if __name__ == "__main__":
    main()
