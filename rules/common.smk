# The validated config, and the two parameters through which every rule receives it.

import gc
import pickle
import re
import sys
from types import SimpleNamespace

ROOT = Path(workflow.basedir)
# In a clone, the library beside the workflow is the one that runs.
sys.path.insert(0, str(ROOT / "src"))
# Imports and parsing allocate many objects and no garbage.
gc.set_threshold(200_000)

from parcelwise.core.errors import InputError
from parcelwise.core.processes import configure_allocator
from parcelwise.pipeline.config import parse_config
from parcelwise.pipeline.fingerprints import compute_fingerprint
from parcelwise.pipeline.outputs.expected import SharedFingerprints
from parcelwise.pipeline.plan import RESULTS_DIRECTORY, StudyPlan, parse_fold_range
from parcelwise.pipeline.preflight import run_preflight_checks
from parcelwise.pipeline.reporting import build_page_settings, build_study_settings
from parcelwise.pipeline.stages import (
    get_design_settings,
    get_outcome_settings,
    get_published_scores,
    get_score_settings,
    get_table_settings,
)

ENVIRONMENT = ROOT / "envs" / "parcelwise.yaml"
configure_allocator()


def load_config():
    """Return the config, and by study any samples that its checks have read."""
    try:
        parsed = parse_config(config, [Path(file) for file in workflow.configfiles])
        return parsed, run_preflight_checks(parsed) if workflow.is_main_process else {}
    except InputError as error:
        sys.exit(f"Error: {error}")


CONFIG, CHECKED_SAMPLES = load_config()
STUDIES, TREES = CONFIG.studies, CONFIG.trees
SHARED = SharedFingerprints(CONFIG, ROOT / "workflow" / "scripts")
PLANS = {name: StudyPlan(SHARED, name, CHECKED_SAMPLES.get(name)) for name in STUDIES}


def build_pattern(names):
    return "|".join(map(re.escape, dict.fromkeys(names))) or "(?!)"


def match_studies(*sources):
    return build_pattern(name for name, study in STUDIES.items() if study.source in sources)


def match_gpu_jobs(directory, requests_gpu=StudyPlan.requests_gpu):
    """Match a study in a path that continues with `directory` and a model that requests a GPU."""
    patterns = []
    for study, plan in PLANS.items():
        models = build_pattern(model for model in plan.study.models if requests_gpu(plan, model))
        patterns.append(rf"{re.escape(study)}(?=/{directory}/(?:{models})(?:/|\.tsv$|$))")
    return "|".join(patterns) or "(?!)"


wildcard_constraints:
    study=build_pattern(STUDIES),
    tree=build_pattern(TREES),
    model=r"[^/]+",
    folds=r"[\d_.]+-[\d_.]+",


def bind_plan(function):
    """Turn a function of a study's plan and any other wildcards into one of the wildcards."""
    return lambda wildcards: function(
        PLANS[wildcards.study], *(value for key, value in wildcards.items() if key != "study")
    )


def track_output(path):
    """Return the `fingerprint` parameter of a rule, which is the only one that reruns it."""
    return lambda w: PLANS[w.study].fingerprints.outputs[path.format_map(w)].fingerprint


def pack_settings(**settings):
    """Return the `settings` parameter of a rule, in a type whose changes Snakemake ignores.

    It is pickled, because a script can import the library only after `job` has found it.
    """
    return SimpleNamespace(pickled=pickle.dumps(settings))
