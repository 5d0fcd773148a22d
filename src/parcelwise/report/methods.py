"""The Methods section, generated from the settings and results of a study."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from parcelwise.datasets.missing import MIN_COVERAGE, MIN_SPARSE_COVERAGE
from parcelwise.report.formats import format_count, join_words
from parcelwise.report.glm_methods import describe_glm
from parcelwise.report.localisation import describe_methods
from parcelwise.report.references import Bibliography
from parcelwise.report.results import StudyResults
from parcelwise.report.settings import TreeSettings
from parcelwise.report.statistics_methods import describe_statistics

_MAX_NAMED_CLASS_COUNT = 10


def _format_setting(value: object) -> str:
    """Write a nested ``{model, settings}`` mapping as a call of that class."""
    if isinstance(value, list):
        return f"[{', '.join(map(_format_setting, value))}]"
    if not isinstance(value, dict):
        return str(value)
    items = value.get("settings", {}) if "model" in value else value
    arguments = ", ".join(f"{key} = {_format_setting(item)}" for key, item in items.items())
    return f"{str(value.get('model', '')).rpartition('.')[2]}({arguments})"


class MethodsSection:
    """The ``paragraphs`` for one study, and the ``references`` that their numbers index."""

    def __init__(self, results: StudyResults) -> None:
        self._results, self._study = results, results.settings
        bibliography = Bibliography()
        self._cite = cite = bibliography.cite
        self._space = results.load_space(next(iter(results.spaces.masks)))
        paragraphs = [
            chain(
                self._describe_data(),
                describe_glm(results.samples, self._study.glm, cite),
                self._describe_features(),
            ),
            chain(self._describe_parcels(), self._describe_models(), self._describe_design()),
            describe_statistics(results, cite),
            chain(self._describe_maps(), describe_methods(results, cite)),
            self._describe_software(),
        ]
        self.paragraphs = [" ".join(sentences) for sentences in paragraphs]
        self.references = bibliography.references

    def _describe_data(self) -> Iterator[str]:
        study, results, samples = self._study, self._results, self._results.samples
        outcome = study.target or "a continuous target"
        if "label" in samples:
            outcome = f"{samples['label'].nunique()} classes"
        maps = format_count(len(samples), "synthetic map" if results.is_synthetic else "map")
        subjects = f" of {format_count(samples['subject'].nunique(), 'subject')}" * (
            not study.simulation
        )
        origin = ""
        if study.collection_id:
            origin = f" (NeuroVault collection {study.collection_id})"
        elif study.dataset and not results.is_synthetic:
            origin = f" (nilearn's {study.dataset} data set)"
        yield f"We decoded {outcome} from {maps}{subjects}{origin}."
        if results.has_classes and samples["label"].nunique() <= _MAX_NAMED_CLASS_COUNT:
            counts = samples["label"].value_counts(sort=False).items()
            classes = (f"{name} ({format_count(count, 'map')})" for name, count in counts)
            yield f"The classes were {join_words(classes)}."
        for selection, template in (
            (study.keep, "Only maps with {} were used."),
            (study.drop, "Maps with {} were excluded."),
        ):
            for column, values in selection.items():
                yield template.format(f"{column} {' or '.join(map(str, values))}")
        merged = defaultdict(list)
        for old, new in study.relabel.items():
            merged[new].append(old)
        if phrases := [f"{join_words(old)} as {new}" for new, old in merged.items()]:
            yield f"We relabelled {'; '.join(phrases)}."

    def _describe_features(self) -> Iterator[str]:
        study, results = self._study, self._results
        feature, features = self._space.feature_noun, self._space.feature_noun_plural
        counts = results.read_table("fits")["n_voxels"]
        count = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
        if mesh := study.mesh:
            files = [] if isinstance(mesh, str) else filter(None, mesh.values())
            name = join_words([Path(path).name for path in files] or [mesh])
            yield f"Neighbours and distances on the cortex were those of the mesh {name}."
        if study.smoothing_fwhm:
            yield (
                f"Each map was smoothed with a Gaussian kernel of {study.smoothing_fwhm:g} mm "
                f"FWHM, renormalised to exclude missing {features}."
            )
        if study.simulation:
            yield f"The features were {count} pixels."
        else:
            resolution = (
                f"in each {results.spaces.column}'s native space"
                if results.spaces.is_native
                else self._space.resolution
            )
            criterion = self._describe_mask()
            yield f"The features were the {count} {features} ({resolution}) {criterion}."
            yield (
                f"{features.capitalize()} whose missingness depended on the outcome in the "
                "training set were excluded, and other missing values were imputed from the "
                "training maps."
            )
        if study.standardize == "run":
            yield f"Each {feature} was standardised within each run."
        if study.standardize == "image":
            yield f"Each map was standardised over its {features}."
        if study.standardize == "subject":
            yield (
                "Each subject's mean map, computed without reference to the outcome, was "
                "subtracted from that subject's maps, so scores measure discrimination within "
                "subjects."
            )
            if study.transfer or study.group != "subject":
                yield "A subject's training and test maps were centred separately."
        if study.confounds:
            yield (
                f"The effects of {join_words(study.confounds)} were estimated by least squares "
                "in each training set and inner fold, and removed from the training and test maps."
            )

    def _describe_mask(self) -> str:
        if self._study.has_mask:
            return "of a fixed mask that had data in most of the training maps"
        if self._results.read_table("checks")["sparse"].any():
            return (
                f"that were non-zero in at least two and {MIN_SPARSE_COVERAGE:.0%} of the training "
                "maps; zeros were treated as data"
            )
        air = " and, in intensity images, were not air" * (self._space.feature_noun == "voxel")
        return f"that had data in at least {MIN_COVERAGE:.0%} of the training maps{air}"

    def _describe_parcels(self) -> Iterator[str]:
        if not (tree := self._study.tree):
            return
        counts = join_words(
            [f"{n:,}" for n in self._results.read_table("figures/parcellation")["n_parcels"]]
        )
        features = self._space.feature_noun_plural.capitalize()
        if tree.source in ("true_groups", "labels"):
            origin = "label images" if tree.source == "labels" else "the simulation's true groups"
            yield f"{features} were grouped into {counts} parcels by {origin}."
        else:
            is_shared = tree.source != "training"
            origin = self._describe_scans(tree) if is_shared else "the training maps of each split"
            yield (
                f"{features} were grouped into {counts} parcels by spatially constrained Ward "
                f"clustering{self._cite('ward')} of {origin}."
            )
        if self._study.parcel_means:
            yield "The models were given the mean of each parcel."

    def _describe_scans(self, tree: TreeSettings) -> str:
        path = self._results.directory.parent / "trees" / tree.name / "scans.json"
        record = json.loads(path.read_bytes())
        scans = format_count(record["n_scans"], "separate fMRI scan")
        if tree.source == "hcp":
            scans = format_count(record["n_scans"], "resting-state scan")
            scans += f" of the Human Connectome Project ({record['n_absent']} more were absent)"
        elif tree.dataset:
            scans += f" of nilearn's {tree.dataset} data set"
        return f"{scans}, reduced to at most {tree.n_components} components"

    def _describe_models(self) -> Iterator[str]:
        models, variants = self._study.models, defaultdict(list)
        for name, model in models.items():
            overrides = ", ".join(
                f"{key} = {_format_setting(value)}" for key, value in model.overrides.items()
            )
            variants[model.spec.name].append(name + f" ({overrides})" * bool(overrides))
        for key, spec in {model.spec.name: model.spec for model in models.values()}.items():
            names = "; ".join(variants[key])
            subject = f"model {names} was" if len(variants[key]) == 1 else f"models {names} were"
            yield f"The {subject} {spec.summary}{self._cite(*spec.references)}."
        if scaled := [name for name, model in models.items() if model.is_input_scaled]:
            yield f"For {join_words(scaled)}, features were z-scored with training-set statistics."
        balanced = [
            name
            for name, model in models.items()
            if not (model.spec.is_external or model.spec.is_network)
            and "class_weight" not in model.overrides
        ]
        if balanced and self._results.has_classes:
            yield f"Classes had equal priors in {join_words(balanced)}."

    def _describe_design(self) -> Iterator[str]:
        study, results = self._study, self._results
        group, split_count = results.group_name, results.split_count
        design = {
            "kfold": f"stratified {split_count}-fold cross-validation over {group}s",
            "leave_one_out": f"leaving out one {group} at a time",
        }.get(
            study.design,
            f"{format_count(split_count, 'stratified random split')}, each holding out "
            f"{100 * study.test_size:g}% of the {group}s",
        )
        if results.transfer_sides:
            sides = "training on {} and testing on {}".format(*results.transfer_sides)
            if study.design == "transfer":
                design = f"{split_count} splits that held out {100 * study.test_size:g}% of the "
                design += f"{group}s in turn"
            if split_count > 1:
                tested = results.read_table("predictions")["group"].nunique()
                design += f", which tested {format_count(tested, group)}"
            design = f"{sides}, with {f'no {group} in both' if split_count == 1 else design}"
        within = f", separately within each {study.within}" * bool(study.within)
        yield f"Models were evaluated by {design}{within} (seed {study.seed})."
        if fractions := [f"{100 * fraction:g}%" for fraction in study.train_fractions]:
            yield f"Learning curves trained on {join_words(fractions)} of the {group}s."
        other = "other " * (study.standardize in ("run", "subject"))
        yield f"All {other}scaling and tuning used the training maps alone."

    def _describe_maps(self) -> Iterator[str]:
        study, results = self._study, self._results
        if not results.map_models:
            return
        maps = "the maps of the training side" if results.transfer_sides else "all maps"
        fit = "the means over the splits' models"
        if study.refit_models:
            fit = f"those of one model refitted on {maps}"
        if study.within:
            fit += f" of each {study.within}"
            if not results.spaces.is_native:
                fit += f"; the group's maps are their means over {study.within}s"
        yield f"Weight maps and activation patterns{self._cite('haufe')} are {fit}."

    def _describe_software(self) -> Iterator[str]:
        recorded = self._results.read_table("fits")["software"].unique()
        versions = join_words(list(dict.fromkeys(", ".join(recorded).split(", "))))
        citation = self._cite("snakemake")
        yield f"The models were fitted with {versions}, run by Snakemake{citation}."
