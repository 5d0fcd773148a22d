"""The limitations of a study that affect how its scores are interpreted."""

from collections import Counter
from collections.abc import Iterator

from parcelwise.core.tsv import read_tsv
from parcelwise.datasets.quality_checks import OUTCOME_FLAG
from parcelwise.datasets.tables.table import RUN_DIGEST
from parcelwise.report.formats import join_words
from parcelwise.report.results import StudyResults
from parcelwise.stats.permutation_tests import MIN_HELD_OUT_SAMPLES

_ALPHA = 0.05
_MAX_CLASS_RATIO = 1.5
_MIN_DISTINCT_PERMUTATIONS = 40
_MIN_GROUP_COUNT = 6


def iter_warnings(results: StudyResults) -> Iterator[str]:
    splits = read_tsv(results.directory / "splits.tsv", all_text=True)
    for classes, rows in splits[splits["untrained_classes"] != ""].groupby("untrained_classes"):
        names = ", ".join(rows["split"] + (" of " + rows["unit"]).where(rows["unit"] != "", ""))
        yield (
            f"No training map had the class {classes} in split {names}, so it could not be "
            "predicted there."
        )
    yield from _iter_test_warnings(results)
    if "label" in results.samples:
        counts = results.samples["label"].value_counts()
        if counts.max() > _MAX_CLASS_RATIO * counts.min():
            yield (
                f"The classes are imbalanced: always predicting {counts.index[0]} is correct for "
                f"{counts.max() / counts.sum():.0%} of the maps. Only balanced accuracy, "
                "not accuracy, can be compared with chance."
            )
        spellings = Counter(name.casefold() for name in counts.index)
        if variants := sorted(name for name in counts.index if spellings[name.casefold()] > 1):
            yield f"The classes {', '.join(variants)} differ only in case, and were not merged."
    if not results.settings.simulation:
        yield from _iter_flag_warnings(results)
    if results.spaces.is_native:
        yield (
            f"Each {results.spaces.column}'s maps are assumed to be in a native space, so each has "
            "a separate mask, parcels and weight maps, and none are averaged. The figures show the "
            "first few, and the viewer all. If they are in one space, name it in a `space` column."
        )
    if results.settings.tree:
        coarsest = results.read_table("figures/parcellation").iloc[-1]
        if coarsest.get("n_islands", 0) > coarsest["n_parcels"]:
            yield (
                f"The mask has {coarsest['n_islands']} connected components, more than the "
                f"{coarsest['n_parcels']} parcels of the coarsest level, so small components were "
                "merged into their nearest parcel."
            )


def _iter_flag_warnings(results: StudyResults) -> Iterator[str]:
    flags = results.read_table("checks")["flag"].dropna()
    affected = flags.index[flags == OUTCOME_FLAG]
    if len(affected):
        by_class = ""
        if "label" in results.samples:
            counts = results.samples["label"][affected].value_counts()
            by_class = (
                f" ({', '.join(f'{count} of class {name}' for name, count in counts.items())})"
            )
        yield (
            f"Coverage depends on the outcome: {len(affected)} maps{by_class} lack voxels that "
            "other maps have. Each split excluded the voxels where this occurs in its training "
            "maps, and imputed other missing values. Check the acquisition and masking: whatever "
            "caused the difference may affect the remaining voxels too."
        )
    if other_count := len(flags) - len(affected):
        yield f"{other_count} of the maps are outliers in the data checks. They were kept."


def _iter_test_warnings(results: StudyResults) -> Iterator[str]:
    study, nulls = results.settings, results.nulls
    summary = results.summary
    test_sizes = results.read_table("splits").groupby("split")["n_test"].sum()
    is_small = test_sizes.median() < MIN_HELD_OUT_SAMPLES
    is_powerless = (summary["test"] == "held_out") & (summary["p_value"] > _ALPHA)
    is_powerless &= (summary["min_p_value"] > _ALPHA) | is_small
    if is_powerless.any() and study.permutations >= _MIN_DISTINCT_PERMUTATIONS:
        yield (
            f"The held-out test of {join_words(summary['model'][is_powerless])} has little power "
            "with test sets this small, so its p-value is no evidence against an effect. To refit "
            "a model under each permutation instead, list it under `permutation_models`."
        )
    lacks_prevalence = summary.reindex(columns=["prevalence"])["prevalence"].isna()
    has_units = study.within and results.samples[study.within].nunique() > 1
    if has_units and study.permutations >= _MIN_DISTINCT_PERMUTATIONS and lacks_prevalence.any():
        yield (
            f"The test of a single {study.within} has little power for "
            f"{join_words(summary['model'][lacks_prevalence])}, so its p-values are no evidence "
            "against an effect, and no prevalence is estimated. It needs more runs, or a model "
            "that is refitted (`permutation_models`)."
        )
    if unmapped := [name for name in study.map_models if name not in results.map_models]:
        yield (
            f"{join_words(unmapped)} has no weight map for each class, as with one-versus-one "
            "classifiers, so it has no maps and no saved model. Use `svm` for those."
        )
    if len(nulls) and (count := nulls["arrangement"].nunique()) < min(
        _MIN_DISTINCT_PERMUTATIONS, study.permutations / 2
    ):
        yield (
            f"The outcomes have only {count} distinct permutations, so the p-value cannot be small."
        ) + (
            " Consecutive volumes of a 4-D file that share an outcome are permuted as a block; if "
            "they are independent maps, save them as separate files."
        ) * ("volume" in results.samples and RUN_DIGEST not in results.samples)
    column = study.within or study.group
    if (
        column in results.samples
        and (count := results.samples[column].nunique()) < _MIN_GROUP_COUNT
    ):
        yield f"Intervals and comparisons are unreliable with only {count} values of {column}."
