"""The family-wise error rate and the power of the spatial tests, on small synthetic studies.

``python benchmarks/null_maps.py`` prints a Markdown table, and exits 1 if an error rate exceeds 7%.
With ``--effect``, it prints how often a planted region is found instead.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

from parcelwise.datasets.dataset import Dataset
from parcelwise.decoding.preprocessing import Preprocessor
from parcelwise.model_selection.splits import Design
from parcelwise.pipeline.localisation.patterns import save_pattern_nulls
from parcelwise.pipeline.localisation.regions import define_regions, score_regions
from parcelwise.pipeline.localisation.scoring import LocalScorer
from parcelwise.pipeline.localisation.settings import GROUP, RegionSettings, ScoringSettings
from parcelwise.pipeline.localisation.study import StudyData
from parcelwise.spaces.volume.space import load_mask
from parcelwise.stats.spatial.corrections import Correction
from parcelwise.stats.spatial.null import NullDistribution

SHAPE = (4, 4, 4)
SPACE = load_mask(nib.Nifti1Image(np.ones(SHAPE, np.uint8), np.diag([3, 3, 3, 1])))
ADJACENCY = SPACE.adjacency
IS_PLANTED = (SPACE.indices < 2).all(axis=0)
PERMUTATION_COUNT, SPLIT_COUNT, MAX_ERROR_RATE = 39, 3, 0.07
TRANSFER = {"column": "site", "train": ["A"], "test": ["B"]}
# The design, what the outcome varies within, and whether a confound correlates with it.
CASES = {
    "Hold-out": ("holdout", "subject", False),
    "Hold-out, one label per subject": ("holdout", "study", False),
    "Hold-out, confound": ("holdout", "subject", True),
    "k-fold, one label per subject, confound": ("kfold", "study", True),
    "Hold-out, target": ("holdout", "target", False),
    "Hold-out, target, confound": ("holdout", "target", True),
    "k-fold, target": ("kfold", "target", False),
    "Leave-one-out, one label per subject": ("leave_one_out", "study", False),
    "Transfer": ("transfer", "subject", False),
    "Within subjects, group test": ("kfold", "run", False),
}


def draw_smooth_maps(count, rng):
    maps = ndimage.gaussian_filter(rng.standard_normal((count, *SHAPE)), (0, 1, 1, 1), mode="wrap")
    return maps.reshape(count, -1) / maps.std()


def simulate_study(case, effect, seed):
    """Subjects have their own mean map and amplitude, and the confound changes the maps."""
    kind, scope, has_confound = CASES[case]
    rng, is_within = np.random.default_rng([1, seed, 1]), scope == "run"
    if scope in ("subject", "run"):
        rows = product(range(3 if is_within else 16), range(6 if is_within else 1), [0, 1])
        samples = pd.DataFrame(rows, columns=["subject", "run", "label"])
    else:
        count = 12 if kind == "leave_one_out" else 30
        labels = rng.permutation(count) < count * 0.4
        samples = pd.DataFrame({"subject": range(count), "label": labels.astype(int)})
    subjects = samples["subject"].to_numpy()
    y = rng.standard_normal(len(samples)) if scope == "target" else samples["label"].to_numpy()
    samples["site"] = np.where(subjects % 2, "B", "A")
    samples["motion"] = y + rng.standard_normal(len(samples))
    X = draw_smooth_maps(len(y), rng) + draw_smooth_maps(subjects.max() + 1, rng)[subjects] / 2
    X *= rng.lognormal(0, 0.15, (subjects.max() + 1, 1))[subjects]
    X += has_confound * np.outer(samples["motion"], draw_smooth_maps(1, rng))
    X += effect * np.outer(y, IS_PLANTED)
    samples = samples.astype(str)
    if scope == "target":
        samples = samples.drop(columns="label").assign(target=y)
    dataset = Dataset.from_space(samples, X.astype(np.float32), SPACE)
    group, within = ("run", "subject") if is_within else ("subject", None)
    transfer = TRANSFER if kind == "transfer" else None
    design = Design(
        kind, group, within, 0.3, transfer, seed, SPLIT_COUNT if kind == "kfold" else None
    )
    return StudyData(Preprocessor(dataset, True, confounds=["motion"] * has_confound), design)


def run_study(case, effect, seed):
    """Return whether each test finds any location; with an ``effect``, a planted one."""
    study, found = simulate_study(case, effect, seed), {}
    is_counted = IS_PLANTED if effect else np.ones(SPACE.n_features, bool)
    settings = ScoringSettings("ridge", {}, SPLIT_COUNT, PERMUTATION_COUNT, True)
    with TemporaryDirectory() as name:
        scorer = LocalScorer(study, settings, Path(name))

        def add_result(test, method, is_counted):
            correction = Correction(method, cluster_threshold=0.01)
            null = NullDistribution.load([study.get_null_path(name, GROUP)])
            p_values = correction.compute_maps(null, len(is_counted), ADJACENCY)[correction.p_kind]
            found[test] = (p_values[is_counted] <= correction.alpha).any()

        scorer.score_searchlight(radius=3)
        add_result("Searchlight", "max_statistic", is_counted)
        for test, method in ("Mass", "cluster_mass"), ("TFCE", "tfce"):
            add_result(test, method, is_counted)
        regions = define_regions(study, RegionSettings(None, [16, 4]))
        score_regions(scorer, regions)
        add_result("Tree", "max_statistic", regions[GROUP].build_membership() @ is_counted)
        save_pattern_nulls(study, PERMUTATION_COUNT, False, Path(name))
        add_result("Patterns", "max_statistic", is_counted)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--effect", type=float, default=0, help="in SDs of the noise")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    arguments, worst_rate = parser.parse_args(), 0
    with ProcessPoolExecutor(arguments.workers) as pool:
        for index, case in enumerate(arguments.cases):
            run_case = partial(run_study, case, arguments.effect)
            rates = pd.DataFrame(pool.map(run_case, range(arguments.studies), chunksize=10)).mean()
            if not index:
                print(f"| Design | {' | '.join(rates.index)} |\n|---|{'---|' * len(rates)}")
            print(f"| {case} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
            worst_rate = max(worst_rate, rates.max())
    sys.exit(int(not arguments.effect and worst_rate > MAX_ERROR_RATE))


if __name__ == "__main__":
    main()
