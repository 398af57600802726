"""What structure files call atoms and residues."""

from functools import cache

from biotite.structure import info

BACKBONE = ("N", "CA", "C", "O")
KEPT_ATOMS = (*BACKBONE, "CB")

# Each atom's place in KEPT_ATOMS. CHARMM and GROMACS have their own names for the last residue's oxygens.
SLOTS = {name: slot for slot, name in enumerate(KEPT_ATOMS)} | dict.fromkeys(("OT1", "OC1", "O1"), 3)
LAST_OXYGENS = ("OXT", "OT2", "OC2")
ATOM_NAMES = frozenset((*SLOTS, *LAST_OXYGENS))

# Groups that close a chain's end, and calcium. Each can have an atom named CA.
NO_RESIDUES = ("ACE", "FOR", "NAC", "NH2", "NHE", "NMA", "NME", "CT3", "CA", "CA2", "CAL")

# Protonation states as AMBER, CHARMM and GROMACS name them. The wwPDB uses some of these codes for ligands.
_SIMULATION_NAMES = {
    **dict.fromkeys(("HID", "HIE", "HIP", "HSD", "HSE", "HSP"), "H"),
    **{"CYX": "C", "CYM": "C", "ASH": "D", "GLH": "E", "LYN": "K", "LSN": "K"},
}


@cache
def amino_acids() -> frozenset[str]:
    return frozenset(info.amino_acid_names()) | _SIMULATION_NAMES.keys()


@cache
def letter(name: str) -> str:
    code = _SIMULATION_NAMES.get(name) or (name in amino_acids() and info.one_letter_code(name)) or "X"
    return code if len(code) == 1 and code.isalpha() else "X"
