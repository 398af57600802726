"""What ``torchshape layers`` prints and writes."""

from collections.abc import Mapping, Sequence
from itertools import chain

from ..proteins.protein import Protein
from ..studies.choice import FEWEST_PROTEINS
from ..studies.layers import COLUMNS, LayerTables
from ..studies.measurements import MOST_CURVES, MOST_PAIRS, MOST_POINTS, LayerOptions, Measurement
from .answers import by_labels, by_least_dimension, by_structure
from .files import Record, write_report
from .layer_figures import layer_pictures
from .layer_tables import notes, summary


def _settings(options: LayerOptions) -> dict[str, object]:
    rows = "the start token and all residues but the last, as published" if options.as_published else "the residues"
    return {
        "convention": options.convention,
        "curves": f"{rows}; quadratic splines at 1,000 samples",
        "separated filtration": f"pairs at least {options.min_separation} apart in the sequence",
        "samples": f"at most {MOST_CURVES:,} proteins for shapes, {MOST_POINTS:,} points for TwoNN and "
        f"{MOST_PAIRS:,} residues for IdCor",
        "IdCor": f"standardized features; {options.permutations} shuffles of single residues",
        "figures": "bands are 95% intervals over proteins; a hollow point has a caveat, under Notes",
    }


def _findings(tables: LayerTables, count: int) -> list[str]:
    models = [table for _, table in tables.layers.groupby("model", sort=False)]
    lines = [*by_labels(tables.layers, tables.last_layers), *tables.splits]
    # With labels, the rule of thumb is worth its line only if there are enough proteins for it.
    rules = [by_least_dimension(table, count) for table in models if not lines or count >= FEWEST_PROTEINS]
    return [*lines, *filter(None, [*rules, *map(by_structure, models)])]


def write_layers_report(
    record: Record,
    tables: LayerTables,
    measurements: Mapping[str, Measurement],
    options: LayerOptions,
    proteins: Sequence[Protein],
) -> str:
    models = dict(list(tables.layers.groupby("model", sort=False)))
    remarks = [note for name in tables.layers.measurement.unique() for note in measurements[name].notes]
    bare = sum(protein.ca is None for protein in proteins)
    if bare and measurements.keys() & {"shapes", "filtration"}:
        remarks.append(
            f"{bare:,} of the proteins have no structure, so they are left out wherever a layer is compared with the "
            "3D structures"
        )
    noted = {name: notes(table) for name, table in models.items()}
    for note in dict.fromkeys(chain(*noted.values())):
        names = [name for name in models if note in noted[name]]
        remarks.append(note if len(names) == len(models) else f"{', '.join(names)}: {note}")
    return write_report(
        record,
        f"{', '.join(models)}, layer by layer",
        csv={
            "layers": tables.layers[list(COLUMNS)],
            "layers_by_protein": tables.proteins,
            "layers_components": tables.components,
        },
        summaries={name: summary(table, measurements) for name, table in models.items()},
        pictures=layer_pictures(tables, measurements, options.min_separation),
        findings=_findings(tables, len(proteins)),
        notes=remarks,
        settings={"measured": ", ".join(measurements), **_settings(options)},
    )
