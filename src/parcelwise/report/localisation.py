"""The tables and Methods sentences of searchlights, regions and the test of the patterns."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from parcelwise.report.formats import (
    METRIC_NAMES,
    format_count,
    format_p_value,
    format_score,
    join_words,
)
from parcelwise.report.localisation_results import SpatialAnalysis, find_analysis
from parcelwise.report.results import StudyResults

_MAX_ROW_COUNT = 15
_REFERENCES = {
    "searchlight": "Kriegeskorte N, Goebel R, Bandettini P (2006). Information-based functional "
    "brain mapping. Proceedings of the National Academy of Sciences 103:3863–3868.",
    "max_statistic": "Nichols TE, Holmes AP (2002). Nonparametric permutation tests for functional "
    "neuroimaging: a primer with examples. Human Brain Mapping 15:1–25.",
    "tfce": "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement: addressing problems "
    "of smoothing, threshold dependence and localisation in cluster inference. NeuroImage "
    "44:83–98.",
    "fdr": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57:289–300.",
    "group": "Stelzer J, Chen Y, Turner R (2013). Statistical inference and multiple testing "
    "correction in classification-based multi-voxel pattern analysis (MVPA): random permutations "
    "and cluster size control. NeuroImage 65:69–82.",
}
_ESTIMATORS = {
    "ridge": "ridge regression with a penalty proportional to the training variance",
    "lda": "linear discriminant analysis with Ledoit–Wolf shrinkage and equal priors",
    "gnb": "Gaussian naive Bayes with equal priors",
}
_HEADINGS = {
    "class": "Class",
    "level": "Parcels",
    "name": "Region",
    "structure": "Structure",
    "x": "x",
    "y": "y",
    "z": "z",
    "p_fwe": "p (FWE)",
    "p_fdr": "p (FDR)",
    "prevalence": "Prevalence",
    "peak_region": "Peak in",
    "regions": "Overlaps",
}
_TEXT_COLUMNS = ("unit", "class", "name", "structure", "peak_region", "regions")

type _Cite = Callable[..., str]


def build_context(results: StudyResults) -> dict[str, Any]:
    """Return the ``sections`` of the template: one for each analysis that ran."""
    sections = []
    if (patterns := find_analysis(results, "patterns")) and _has_geometry(results):
        path = f"{patterns.directory}/clusters"
        table = _orient_pattern_clusters(results, results.read_table(path))
        sections.append(_build_section(patterns, "Clusters of the patterns", path, table))
    if searchlight := find_analysis(results, "searchlight"):
        if searchlight.permutation_count:
            path, table = "searchlight/clusters", results.read_table("searchlight/clusters")
        else:
            path, table = "searchlight/maps", pd.DataFrame({"score": []})
        sections.append(_build_section(searchlight, "Searchlight", path, table))
    if regions := find_analysis(results, "regions"):
        table, correction = results.read_table("regions"), regions.correction
        table = table[table.reindex(columns=[correction.p_kind]).le(correction.alpha).all(axis=1)]
        sections.append(_build_section(regions, "Regions", "regions", table))
    return {"sections": sections}


def _has_geometry(results: StudyResults) -> bool:
    return results.load_space(next(iter(results.spaces.masks))).has_geometry


def _orient_pattern_clusters(results: StudyResults, table: pd.DataFrame) -> pd.DataFrame:
    if "unit" in table and not results.spaces.is_native:
        table = table[table["unit"] == ""].drop(columns="unit")
    if not results.has_classes:
        return table.drop(columns="class")
    if not (contrast := results.contrast):
        return table
    is_negative = table["class"] == contrast[1]
    scores = table["score"].mask(is_negative, -table["score"])
    return table.assign(score=scores, **{"class": " vs ".join(contrast)})


def _build_section(
    analysis: SpatialAnalysis, title: str, path: str, table: pd.DataFrame
) -> dict[str, Any]:
    """``table`` has the significant clusters or regions."""
    results, is_pattern = analysis.results, analysis.directory.startswith("maps/")
    metric, noun = "correlation" if is_pattern else results.metric, "cluster"
    if analysis.directory == "regions":
        noun, table = (
            "region",
            table.drop(columns=[*"xyz"] * ("level" not in table), errors="ignore"),
        )
    table = table.sort_values(
        "score", key=abs if is_pattern else None, ascending=False, kind="stable"
    )
    space = results.load_space(next(iter(results.spaces.masks)))
    score_name = METRIC_NAMES.get(metric, "Correlation")
    headings = _HEADINGS | {
        "unit": str(results.settings.within).capitalize(),
        "n_features": space.feature_noun_plural.capitalize(),
        "score": score_name if noun == "region" else f"Peak {score_name.lower()}",
    }
    formats: dict[str, Callable[[Any], str]] = {
        **dict.fromkeys("xyz", lambda value: f"{value:z.0f}".replace("-", "−")),
        **dict.fromkeys(("p_fwe", "p_fdr"), format_p_value),
        **dict.fromkeys(("n_features", "level"), "{:,}".format),
        "score": lambda value: format_score(value, metric),
        "prevalence": "{:.0%}".format,
    }
    columns = [name for name in table if name in headings]
    return {
        "title": title,
        "figure_section": analysis.directory,
        "path": f"{path}.tsv",
        "summary": _summarise_test(analysis, len(table), noun),
        "columns": [(headings[name], name in _TEXT_COLUMNS) for name in columns],
        "rows": [
            [formats.get(name, str)(row[name]) for name in columns]
            for row in table[:_MAX_ROW_COUNT].fillna("").to_dict("records")
        ],
    }


def _summarise_test(analysis: SpatialAnalysis, count: int, noun: str) -> str:
    permutation_count = analysis.permutation_count
    if not permutation_count:
        return f"Not tested. Set `permutations` under `{analysis.directory}` for p-values."
    test = f"{analysis.criterion}, {format_count(permutation_count, 'permutation')}"
    if not count:
        is_too_few = 1 / (1 + permutation_count) > analysis.correction.alpha
        return f"Nothing survives correction ({test})." + " Nothing can, with so few." * is_too_few
    shown = f" These are the {_MAX_ROW_COUNT} highest." * (count > _MAX_ROW_COUNT)
    return f"{format_count(count, noun)} survive{'s' * (count == 1)} correction ({test}).{shown}"


def describe_methods(results: StudyResults, cite: _Cite) -> Iterator[str]:
    settings = results.settings
    space = results.load_space(next(iter(results.spaces.masks)))
    if patterns := find_analysis(results, "patterns"):
        outcome = "each class against the others" if results.has_classes else results.target_name
        yield (
            f"The patterns were tested by each {space.feature_noun}'s partial correlation with "
            f"{' versus '.join(results.contrast) if results.contrast else outcome}, two-sided. "
            + _describe_test(
                patterns,
                space.feature_noun_plural
                + " and classes" * (results.has_classes and not results.contrast),
                cite,
            )
        )
    searchlight, regions = (find_analysis(results, key) for key in ("searchlight", "regions"))
    if searchlight and settings.searchlight:
        distance = " (geodesic on the cortex)" * any(
            "CORTEX" in name for name in set(space.structures)
        )
        yield (
            f"A searchlight{cite(_REFERENCES['searchlight'])} decoded the "
            f"{space.feature_noun_plural} within {settings.searchlight['radius']:g} mm{distance} "
            f"of each {space.feature_noun}, "
            f"{_describe_estimator(results, settings.searchlight)}. "
            + _describe_test(searchlight, "locations", cite)
        )
    if regions and settings.regions:
        yield (
            f"{_describe_regions(results, settings.regions['atlas'])} was decoded separately, "
            f"{_describe_estimator(results, settings.regions)}. "
            + _describe_test(regions, "regions", cite)
        )
    has_group_test = (searchlight and searchlight.get_path("prevalence", "")) or (
        regions and "prevalence" in results.read_table("regions")
    )
    if has_group_test:
        yield (
            f"The mean score over {settings.within}s was tested against the means of their own "
            f"permuted scores{cite(_REFERENCES['group'])}. Population prevalence"
            f"{cite('prevalence')} was estimated from the number of {settings.within}s with "
            f"uncorrected p ≤ {settings.inference['alpha']:g} at each location."
        )


def _describe_estimator(results: StudyResults, section: dict[str, Any]) -> str:
    name = section["estimator"]
    arguments = ", ".join(f"{key}={value!r}" for key, value in section["settings"].items())
    estimator = _ESTIMATORS.get(name, f"{name}({arguments})")
    if name == "ridge" and results.has_classes:
        estimator += ", assigning each map to the nearest class mean"
    splits = "the same splits" if results.has_classes else "unstratified splits of the same design"
    return f"on {splits} and with the same preprocessing, by {estimator}"


def _describe_regions(results: StudyResults, atlas: str) -> str:
    if atlas != "tree":
        return f"Each region of the atlas {Path(atlas).name}"
    levels = join_words(sorted(set(results.read_table("regions")["level"])))
    tree = results.settings.tree
    maps = f"each {results.settings.within}'s maps" if results.spaces.is_native else "all maps"
    source = f"a Ward tree of {maps}, which uses no outcome"
    if tree and tree.source != "training":
        source = f"the parcellation “{tree.name}”"
    return f"Each parcel of {source}, cut into {levels} parcels,"


def _describe_test(analysis: SpatialAnalysis, family: str, cite: _Cite) -> str:
    if not analysis.permutation_count:
        return "These scores were not tested."
    correction = analysis.correction
    control = {
        "max_statistic": "the maximum statistic",
        "cluster_mass": "the maximum cluster mass, with clusters formed at uncorrected "
        f"p < {correction.cluster_threshold:g}",
        "tfce": "the maximum of threshold-free cluster enhancement (E = 0.5, H = 2)",
        "fdr": "the Benjamini–Hochberg procedure",
    }[correction.method]
    rate = "false discovery rate" if correction.method == "fdr" else "family-wise error rate"
    citation = cite(_REFERENCES.get(correction.method, _REFERENCES["max_statistic"]))
    return (
        f"With {format_count(analysis.permutation_count, 'permutation')} of the outcome, the "
        f"{rate} over all {family} was controlled at {correction.alpha:g} by {control}{citation}."
    )
