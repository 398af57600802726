"""Which chains of a structure or of a complex to read."""

from collections.abc import Sequence

ChainChoice = str | Sequence[str] | None


def wanted_ids(chain: ChainChoice) -> tuple[str, ...] | None:
    """``"A,B"`` and ``["A", "B"]`` are the same. An empty string is the id of a chain that has none."""
    if chain is None:
        return None
    items = [chain] if isinstance(chain, str) else list(chain) if isinstance(chain, Sequence | set) else []
    if not items or not all(isinstance(item, str) for item in items):
        raise ValueError(f"chain must be an id, several as in 'A,B' or ['A', 'B'], or 'all'; got {chain!r}")
    return tuple(dict.fromkeys(name for item in items for name in item.replace(",", " ").split() or [""]))


def choose(ids: Sequence[str], wanted: Sequence[str] | None) -> tuple[list[int], str | None]:
    """The places in ``ids`` of the wanted chains, by default the first; and a message, if some of them are absent."""
    if wanted is None:
        return [0], None
    places = [place for place, name in enumerate(ids) if name in wanted or "all" in wanted]
    absent = [name for name in wanted if name not in (*ids, "all")]
    if not absent:
        return places, None
    message = f"it has no protein chain {' or '.join(map(repr, absent))}, only {', '.join(map(repr, ids))}"
    if not places:
        raise ValueError(message)
    return places, message
