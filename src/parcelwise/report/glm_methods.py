"""The Methods sentences of the first-level GLM."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from parcelwise.datasets.glm.confounds import is_fmriprep_table, read_header
from parcelwise.datasets.tables.table import RUN_DIGEST

_NILEARN = (
    "Abraham A et al. (2014). Machine learning for neuroimaging with scikit-learn. Frontiers in "
    "Neuroinformatics 8:14."
)
_MUMFORD = (
    "Mumford JA, Turner BO, Ashby FG, Poldrack RA (2012). Deconvolving BOLD activation in "
    "event-related designs for multivoxel pattern classification analyses. NeuroImage 59:2636–2643."
)
_CONFOUND_DESCRIPTIONS = {
    "motion": "six motion parameters",
    "motion24": "24 motion parameters",
    "wm_csf": "the mean white matter and CSF signals",
    "global_signal": "the global signal",
    "compcor": "five anatomical CompCor components",
}


def describe_glm(
    samples: pd.DataFrame, settings: dict[str, Any], cite: Callable[[str], str]
) -> Iterator[str]:
    """Yield nothing for a table of maps. ``settings`` is the complete section `glm`."""
    if RUN_DIGEST not in samples:
        return
    runs = samples[samples[RUN_DIGEST] != ""].drop_duplicates("path")
    times = sorted(set(runs["source_repetition_time"].astype(float)))
    yield (
        f"A general linear model with nilearn's design matrix{cite(_NILEARN)} was fitted to each "
        f"of {len(runs):,} BOLD runs separately (repetition time "
        f"{' or '.join(f'{time:g}' for time in times)} s), "
        f"{'with AR(1)' if settings['noise_model'] == 'ar1' else 'without'} prewhitening."
    )
    hrf = "Glover's" if settings["hrf"] == "glover" else "SPM's canonical"
    baseline = " and ".join(map(str, settings["baseline"]))
    yield (
        f"Events were convolved with {hrf} haemodynamic response function"
        + f", with {baseline} as the implicit baseline" * bool(baseline)
        + "."
    )
    yield from _describe_nuisance(runs["source_confounds"].iloc[0], settings)
    if settings["betas"] == "trial":
        yield (
            "One beta per trial, in percent signal change, was estimated by least squares "
            f"separate{cite(_MUMFORD)}, with one regressor for each condition's other trials."
        )
    else:
        yield "One beta per condition and run was estimated, in percent signal change."


def _describe_nuisance(path: str, settings: dict[str, Any]) -> Iterator[str]:
    is_fmriprep = bool(path) and is_fmriprep_table(read_header(path))
    if (names := settings["confounds"]) is None:
        names = ["motion" if is_fmriprep else "the supplied confounds"] * bool(path)
    terms = [f"cosine drifts below {settings['high_pass']:g} Hz"] * (settings["high_pass"] > 0)
    descriptions = _CONFOUND_DESCRIPTIONS if is_fmriprep else {}
    terms += [descriptions.get(name, name) for name in names if name != "scrub"]
    if terms:
        yield f"The nuisance regressors were {', '.join(terms)} and a constant."
    if is_fmriprep:
        motion = (
            ", those with a framewise displacement above 0.5 mm or a standardised DVARS above "
            "1.5, and segments of fewer than five volumes between them"
        )
        yield f"Non-steady-state volumes{motion * ('scrub' in names)} were excluded."
        if "scrub" in names and settings["betas"] == "trial":
            yield "Trials that lost over half of the volumes around their peak were not decoded."
