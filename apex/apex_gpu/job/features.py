"""Which features a job gets, from `--enable`, `--disable` and the environment."""

from collections.abc import Iterable, Mapping

from apex_gpu.errors import ApexError
from apex_gpu.ring.vocabulary import FEATURES, ON_BY_DEFAULT

OFF_BY_DEFAULT = frozenset(FEATURES) - ON_BY_DEFAULT


def _parse(lists: Iterable[str], source: str, *also_allowed: str) -> set[str]:
    allowed = (*FEATURES, *also_allowed)
    names = set(" ".join(lists).replace(",", " ").lower().split())
    if unknown := sorted(names.difference(allowed)):
        raise ApexError(f"{source}: unknown feature '{unknown[0]}' (known: {', '.join(allowed)})")
    return names


def choose_features(
    env: Mapping[str, str], enable: Iterable[str] = (), disable: Iterable[str] = ()
) -> frozenset[str]:
    """Options override the environment, and `--disable all` spares what `--enable` names."""
    inherited = ON_BY_DEFAULT | _parse([env.get("APEX_ENABLE", "")], "APEX_ENABLE")
    env_off = _parse([env.get("APEX_DISABLE", "")], "APEX_DISABLE", "all")
    on, off = _parse(enable, "--enable"), _parse(disable, "--disable", "all")
    kept = frozenset() if "all" in env_off | off else inherited - env_off
    return (kept | on) - off
