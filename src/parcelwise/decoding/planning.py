"""Validation of a study's splits and models before training."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from parcelwise.core.errors import InputError
from parcelwise.core.names import sort_naturally
from parcelwise.datasets.samples import get_outcome_column
from parcelwise.decoding.confounds import Confound, build_design_matrix
from parcelwise.model_selection.design_checks import (
    check_transfer_classes,
    check_within_run_variance,
    check_within_subject_variance,
    compute_multi_echo_ids,
)
from parcelwise.model_selection.splits import (
    MAX_SPLITS,
    Design,
    Split,
    format_fold_name,
)


def plan_splits(
    samples: pd.DataFrame,
    design: Design,
    requested_count: int,
    fractions: list[float],
    by_run: bool,
    confounds: Sequence[str] = (),
    categorical: Sequence[str] = (),
    by_subject: bool = False,
) -> pd.DataFrame:
    """Describe each split, and reject a design with a degenerate training set or leakage.

    Parameters
    ----------
    requested_count : the number of splits in the config
    fractions : the points of the learning curve
    by_run : whether voxels are standardised within runs
    by_subject : whether each subject is centred on its own maps
    """
    n_splits = design.count_splits(samples, requested_count)
    if n_splits > MAX_SPLITS:
        raise InputError(f"{n_splits} splits exceed the limit of {MAX_SPLITS}. Use k-fold.")
    outcomes = samples[get_outcome_column(samples)]
    classes = set(outcomes) if outcomes.name == "label" else set()
    run_ids = samples.groupby(["subject", "run"]).ngroup().to_numpy() if by_run else None
    echo_ids = compute_multi_echo_ids(samples)
    _check_subject_leakage(samples, design)
    check_transfer_classes(samples, design)
    rows, splits = [], []
    for fraction, index in product([None, *fractions], range(n_splits)):
        fold = format_fold_name(index, fraction)
        for split in design.make_splits(samples, fold):
            _check_split(split, fold, outcomes, run_ids, echo_ids)
            splits.append(split)
            if fraction is None:
                untrained = classes.difference(outcomes.iloc[split.train])
                held_out = samples.get(design.group, pd.Series(samples.index)).iloc[split.test]
                rows.append(
                    {
                        "split": index,
                        "unit": split.unit,
                        "n_train": len(split.train),
                        "n_test": len(split.test),
                        "untrained_classes": ", ".join(sort_naturally(untrained)),
                        "held_out": ", ".join(sort_naturally(held_out.astype(str))),
                    }
                )
    if confounds:
        _check_confounds(samples, splits, confounds, categorical)
    if by_run:
        check_within_run_variance(samples, design)
    if by_subject:
        check_within_subject_variance(samples, splits)
    return pd.DataFrame(rows)


def _check_subject_leakage(samples: pd.DataFrame, design: Design) -> None:
    """Reject splitting subjects that have one outcome each: subject identity would predict it."""
    outcome = get_outcome_column(samples)
    outcome_counts = samples.groupby("subject")[outcome].nunique()
    is_class_per_subject = outcome == "label" and samples[outcome].nunique() == len(outcome_counts)
    if outcome_counts.max() > 1 or is_class_per_subject:
        return
    groups = pd.Series(design.get_groups(samples))
    if groups.groupby(samples["subject"].to_numpy()).nunique().max() > 1:
        raise InputError(
            f"Each subject has one {outcome}, and `group: {design.group}` would put a subject in "
            "both the training and test sets, so subject identity alone would predict the "
            f"{outcome}. Use `group: subject`."
        )


def _check_split(
    split: Split, fold: str, y: pd.Series, run_ids: np.ndarray | None, echo_ids: np.ndarray | None
) -> None:
    name = f"Split {fold}" + f" of '{split.unit}'" * bool(split.unit)
    if y.iloc[split.train].nunique() < 2:
        raise InputError(
            f"{name} would train on a single {y.name}, '{y.iloc[split.train[0]]}'. Too few groups "
            "have other values: add some, train on more groups, or use `design: leave_one_out`."
        )
    if run_ids is not None and np.intersect1d(run_ids[split.train], run_ids[split.test]).size:
        raise InputError(
            f"{name} has one run in both the training and test sets, so `standardize: run` would "
            "leak test data into the training maps. Hold out runs or subjects with `group`."
        )
    if echo_ids is not None and np.intersect1d(echo_ids[split.train], echo_ids[split.test]).size:
        raise InputError(
            f"{name} would test on another echo of a training map. Hold out subjects or sessions "
            "with `group`, or list one echo of each run."
        )


def _check_confounds(
    samples: pd.DataFrame, splits: Sequence[Split], names: Sequence[str], categorical: Sequence[str]
) -> None:
    """Reject confounds whose removal would erase the training maps, or miss the test maps."""
    unknown_rates = dict.fromkeys(names, 0.0)
    for split in splits:
        train, test = (samples[list(names)].iloc[rows] for rows in (split.train, split.test))
        confounds = [Confound.fit(train[name].astype(str), name in categorical) for name in names]
        rank = np.linalg.matrix_rank(build_design_matrix(confounds, train))
        if rank >= len(train) - 1:
            raise InputError(
                f"The confounds {', '.join(names)} have {rank} degrees of freedom, so removing "
                f"them from {len(train)} training maps leaves nothing to decode. Use fewer "
                "confounds, and write dates as numbers."
            )
        for confound in confounds:
            if confound.categories and len(confound.categories) > 1:
                is_known = test[confound.name].astype(str).isin(confound.categories)
                unknown_rates[confound.name] += (1 - is_known.mean()) / len(splits)
    for name, rate in unknown_rates.items():
        if rate > 0.5:
            raise InputError(
                f"For {rate:.0%} of the test maps, the category of the confound `{name}` is absent "
                "from training, so only the training maps would be adjusted. Remove it from "
                "`confounds`, or hold out another `group`."
            )
