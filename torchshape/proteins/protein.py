"""One protein chain."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import Tensor

MAX_RESIDUES = 10_000
BONDED = 4.3  # consecutive C-alphas are 3.8 Å apart


@dataclass(frozen=True, eq=False)
class Protein:
    """``ca`` holds the C-alpha coordinates ``(L, 3)`` in ångström, or is None for a bare sequence.

    ``backbone`` holds N, CA, C and O, ``(L, 4, 3)``, with NaN for a missing atom. ``chain`` is the structure file's
    id for the chain, which may be empty. From a structure file, ``cb`` holds the C-beta coordinates ``(L, 3)``, NaN
    where there is none, and ``numbers`` each residue's number with its insertion code, such as ``"52A"``. Either
    becomes None if it is not of the sequence's length.

    ``group`` names the protein's relatives, which a label score keeps in one fold. ``sccs`` is its whole SCOP
    classification. ``residue_labels`` has a class or a number for each residue, as text, or None where there is none.
    """

    id: str
    sequence: str
    ca: Tensor | None = field(default=None, repr=False)
    label: str | None = None
    backbone: Tensor | None = field(default=None, repr=False)
    chain: str | None = None
    cb: Tensor | None = field(default=None, repr=False, kw_only=True)
    numbers: tuple[str, ...] | None = field(default=None, repr=False, kw_only=True)
    group: str | None = field(default=None, repr=False, kw_only=True)
    sccs: str | None = field(default=None, repr=False, kw_only=True)
    residue_labels: tuple[str | None, ...] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        length = len(self.sequence)
        for name in ("cb", "numbers"):  # dataclasses.replace carries them over to a protein that was cut
            if getattr(self, name) is not None and len(getattr(self, name)) != length:
                object.__setattr__(self, name, None)
        if not 2 <= length <= MAX_RESIDUES:
            raise ValueError(f"protein {self.id} has a length of {length}; it must be from 2 to {MAX_RESIDUES:,}")
        if odd := [letter for letter in self.sequence if not "A" <= letter <= "Z"]:
            raise ValueError(f"protein {self.id} has {odd[0]!r} in its sequence, which is not an amino acid")
        if self.ca is not None and self.ca.shape != (length, 3):
            raise ValueError(f"protein {self.id} has {length} residues but coordinates of shape {tuple(self.ca.shape)}")
        if self.ca is not None and not self.ca.isfinite().all():
            raise ValueError(f"protein {self.id} has non-finite coordinates")
        if self.backbone is None:
            return
        if self.backbone.shape != (length, 4, 3):
            shape = tuple(self.backbone.shape)
            raise ValueError(f"protein {self.id} has {length} residues but a backbone of shape {shape}")
        if self.ca is None or not self.backbone[:, 1].equal(self.ca):
            raise ValueError(f"protein {self.id} has a backbone whose C-alphas, backbone[:, 1], are not its ca")
        if self.backbone.isinf().any():
            raise ValueError(f"protein {self.id} has infinite coordinates; a missing atom is NaN")

    @property
    def breaks(self) -> int:
        """How many consecutive C-alphas are too far apart to be bonded. A bare sequence has none."""
        return 0 if self.ca is None else int((self.ca.diff(dim=0).norm(dim=1) >= BONDED).sum())


def unique_ids(proteins: Iterable[Protein]) -> list[str]:
    """The second ``x`` becomes ``x#2``, unless that is taken."""
    names = [protein.id for protein in proteins]
    taken, count, ids = set(names), Counter[str](), []
    for name in names:
        count[name] += 1
        while count[name] > 1 and f"{name}#{count[name]}" in taken:
            count[name] += 1
        ids.append(name if count[name] == 1 else f"{name}#{count[name]}")
    return ids
