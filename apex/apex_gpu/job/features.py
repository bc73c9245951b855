"""Which features a job gets, from `--enable`, `--disable` and the environment."""

from collections.abc import Iterable, Mapping

from apex_gpu.errors import ApexError
from apex_gpu.ring.vocabulary import FEATURES

OFF_BY_DEFAULT = frozenset({"malloc"})
ON_BY_DEFAULT = frozenset(FEATURES) - OFF_BY_DEFAULT


def _parse(lists: Iterable[str], source: str, allowed: tuple[str, ...]) -> set[str]:
    names = {name.strip() for each in lists for name in each.split(",")} - {""}
    if unknown := sorted(names.difference(allowed)):
        raise ApexError(f"{source}: unknown feature '{unknown[0]}' (known: {', '.join(allowed)})")
    return names


def choose_features(
    env: Mapping[str, str], enable: Iterable[str] = (), disable: Iterable[str] = ()
) -> frozenset[str]:
    """Options override the environment. Within each, a feature named in both lists is off."""
    chosen = ON_BY_DEFAULT
    for on_source, on_lists, off_source, off_lists in (
        (
            "APEX_ENABLE",
            [env.get("APEX_ENABLE", "")],
            "APEX_DISABLE",
            [env.get("APEX_DISABLE", "")],
        ),
        ("--enable", enable, "--disable", disable),
    ):
        on = _parse(on_lists, on_source, FEATURES)
        off = _parse(off_lists, off_source, (*FEATURES, "all"))
        chosen = frozenset((on if "all" in off else chosen | on) - off)
    return chosen
