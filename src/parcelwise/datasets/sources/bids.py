"""A samples table from first-level maps with BIDS names, as nilearn and FitLins write them."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from parcelwise.core.errors import InputError, raise_input_errors
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.tables.runs import ACQUISITION_ENTITIES

# In order of preference, which is comparability across subjects.
STATISTICS = ("z", "t", "effect")
_EXTENSION_PATTERN = re.compile(
    r"(\.(dscalar|pscalar|dtseries))?\.nii(\.gz)?$|(\.(func|shape))?\.gii(\.gz)?$|\.mg[hz]$"
    r"|(\+\w+)?\.HEAD$"
)
_RUN_ENTITIES = ["ses", *ACQUISITION_ENTITIES]
_KEY_ENTITIES = ["sub", *_RUN_ENTITIES, "contrast"]


def _parse_entities(path: Path, root: Path) -> dict[str, str]:
    pairs = (part.partition("-") for part in _EXTENSION_PATTERN.sub("", path.name).split("_"))
    nodes = [part for part in path.relative_to(root).parent.parts if part.startswith("node-")]
    entities = {key: value for key, _, value in pairs if value}
    return entities | {"file": str(path), "node": "/".join(nodes)}


def _select_node(maps: pd.DataFrame, directory: Path) -> pd.DataFrame:
    """Return the maps of each task's finest model node, since the others are derived from them.

    FitLins writes ``task`` only for a node that groups by it, which also distinguishes nodes.
    """

    def rank_node(rows: pd.DataFrame) -> tuple[bool, ...]:
        name = (rows["node"].iloc[0] + rows["level"].iloc[0]).lower()
        has_run, has_session, has_task = (rows[["run", "ses", "task"]] != "").any()
        return has_run, "run" in name, has_session, "ses" in name, has_task, "sub" not in name

    nodes = [rows for _, rows in maps.groupby(["node", "level", maps["task"] == ""])]
    selected: list[pd.DataFrame] = []
    for node in sorted(nodes, key=rank_node, reverse=True):
        overlapping = [
            other
            for other in selected
            if node["task"].isin(other["task"]).any() or "" in {*node["task"], *other["task"]}
        ]
        if not overlapping:
            selected.append(node)
        elif rank_node(overlapping[0]) == rank_node(node):
            raise InputError(
                f"{directory} has maps from several model nodes of one level, such as "
                f"{overlapping[0]['file'].iloc[0]} and {node['file'].iloc[0]}. "
                "Pass the directory of one node."
            )
    return pd.concat(selected).sort_index()


def _drop_aggregates(maps: pd.DataFrame) -> pd.DataFrame:
    """Drop each map whose entities are a proper subset of another's, as it combines those maps."""
    entity_sets = [
        frozenset((key, value) for key, value in row.items() if value)
        for row in maps[["sub", *_RUN_ENTITIES]].to_dict("records")
    ]
    sets_by_subject = pd.Series(entity_sets, maps.index).groupby(maps["sub"]).unique().to_dict()
    is_finest = [
        not any(entities < other for other in sets_by_subject[subject])
        for subject, entities in zip(maps["sub"], entity_sets, strict=True)
    ]
    return maps[is_finest]


def _select_format(maps: pd.DataFrame) -> pd.DataFrame:
    """Prefer volumes to CIFTI, and CIFTI to hemispheres."""
    ranks = maps["file"].str.contains(r"(?:scalar|tseries)\.nii$") + 2 * (maps["hemi"] != "")
    return maps[ranks == ranks.min()]


def pair_hemispheres(files: pd.DataFrame) -> pd.DataFrame:
    """Move each ``file`` whose ``hemi`` is R into the column ``file_right`` of its left twin."""
    if not {"L", "R"} <= set(files["hemi"]):
        return files.assign(file_right="")
    twins = files["file"].str.replace(r"hemi-[LR]", "hemi-R", regex=True)
    unpaired = files["file"][twins.groupby(twins).transform("size") != 2]
    raise_input_errors("These files lack their other hemisphere. Add it:", list(unpaired))
    return files.assign(file_right=twins)[files["hemi"] == "L"]


def is_contrast_map(path: Path) -> bool:
    entities = _parse_entities(path, path.parent)
    return bool(_EXTENSION_PATTERN.search(path.name)) and {"sub", "contrast"} <= set(entities)


def draft_table(
    directory: Path, files: Sequence[Path], statistic: str | None = None
) -> pd.DataFrame:
    """Return a row for each subject, run and contrast of the ``files`` under ``directory``.

    If run-level maps exist, the maps that aggregate them are excluded.
    """
    paths = map(Path, sort_naturally(map(str, files)))
    maps = pd.DataFrame(_parse_entities(path, directory) for path in paths)
    columns = ["file", *_KEY_ENTITIES, "node", "level", "stat", "space", "hemi"]
    maps = maps.fillna("").reindex(columns=columns, fill_value="")
    # An F test also has a z map, but no direction to decode.
    maps = maps[~maps["contrast"].isin(maps["contrast"][maps["stat"] == "F"])]
    candidates = [statistic] if statistic else [*STATISTICS, ""]
    statistic = next((name for name in candidates if (maps["stat"] == name).any()), None)
    if statistic is None:
        raise InputError(
            f"{directory} has no maps named like "
            f"sub-01_contrast-faces_stat-{candidates[0]}_statmap.nii.gz. "
            "Pass a table with the columns path, subject and label instead."
        )
    maps = maps[maps["stat"] == statistic]
    if (is_mni := maps["space"].str.startswith("MNI")).any():
        maps = maps[is_mni]
    maps = _drop_aggregates(_select_node(pair_hemispheres(_select_format(maps)), directory))
    raise_input_errors(
        f"{directory} has several maps of one subject, run and contrast. Pass a directory with "
        "one of each:",
        list(maps["file"][maps.duplicated(_KEY_ENTITIES, keep=False)]),
    )
    has_ambiguous_contrasts = (maps.groupby("contrast")["task"].nunique() > 1).any()
    value_counts = maps.groupby(["sub", "task"])[["acq", "ce", "dir", "echo"]].nunique().max()
    varying = list(value_counts.index[value_counts > 1])

    def name_runs(entities: list[str]) -> list[str] | str:
        names = [" ".join(filter(None, row)) for row in maps[["ses", *entities, "run"]].to_numpy()]
        return names if all(names) else ""

    labels = maps["task"] + " " + maps["contrast"] if has_ambiguous_contrasts else maps["contrast"]
    table = {
        "path": maps["file"],
        "path_right": maps["file_right"],
        "subject": "sub-" + maps["sub"],
        "label": labels,
        "run": name_runs(varying),
        # The echoes of an acquisition share their noise, so a split must keep them together.
        "acquisition": name_runs(varying[:-1]) if "echo" in varying else "",
    }
    return pd.DataFrame(table)
