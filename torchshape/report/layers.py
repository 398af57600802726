"""What ``torchshape layers`` prints and writes."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from ..proteins.files import Skipped
from ..proteins.protein import Protein
from ..studies.layer_plan import MOST_CURVES, MOST_PAIRS, MOST_POINTS, SHUFFLES, LayerOptions
from ..studies.layers import LayerTables
from .files import describe, write_report
from .layer_figures import layer_pictures
from .layer_tables import key, most_faithful, notes, summary


def _settings(options: LayerOptions) -> dict[str, object]:
    rows = "token positions 0 to L - 1, as published" if options.as_published else "the residues"
    return {
        "measured": ", ".join(options.parts),
        "convention": options.convention,
        "curves": f"{rows}; quadratic splines at 1,000 samples",
        "separated filtration": f"pairs at least {options.min_separation} apart in the sequence",
        "samples": f"at most {MOST_CURVES:,} proteins for shapes, {MOST_POINTS:,} points for TwoNN and "
        f"{MOST_PAIRS:,} residues for IdCor",
        "IdCor": f"standardized features; {SHUFFLES} shuffles of single residues",
        "figures": "bands are 95% intervals over proteins; a hollow point has a note",
    }


def write_layers_report(
    out: Path,
    tables: LayerTables,
    options: LayerOptions,
    proteins: Sequence[Protein],
    skipped: Sequence[Skipped],
    remarks: Sequence[str],
    settings: Mapping[str, object],
) -> str:
    models, remarks = dict(list(tables.layers.groupby("model", sort=False))), list(remarks)
    if bare := sum(protein.ca is None for protein in proteins):
        remarks.append(
            f"{bare:,} of the proteins have no structure, and are in neither the 3D baseline nor the filtration"
        )
    noted = {name: notes(table) for name, table in models.items()}
    for note in dict.fromkeys(chain(*noted.values())):
        names = [name for name in models if note in noted[name]]
        remarks.append(note if len(names) == len(models) else f"{', '.join(names)}: {note}")
    return write_report(
        out,
        f"{', '.join(models)}, layer by layer",
        describe(proteins, skipped),
        csv={"layers": tables.layers, "layers_by_protein": tables.proteins},
        summaries={name: summary(table) for name, table in models.items()},
        pictures=layer_pictures(tables, options.min_separation),
        findings=[line for table in models.values() if (line := most_faithful(table, options.min_separation))],
        notes=[*key(tables.layers), *remarks],
        skipped=skipped,
        settings={**settings, **_settings(options)},
    )
