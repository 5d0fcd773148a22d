import numpy as np
import pytest
from helpers import create_design, create_fits, get_signal_region, simulate_study

from parcelwise.decoding.patterns import compute_fit_maps
from parcelwise.models.registry import MODELS
from parcelwise.stats.scores import score_predictions

SHORT_TRAINING = {"epochs": 15, "learning_rate": 0.01, "milestones": []}


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.classifier])
@pytest.mark.parametrize("shuffled", [False, True], ids=["signal", "shuffled"])
def test_every_classifier_decodes_a_signal_but_not_shuffled_labels(tmp_path, name, shuffled):
    # With 72 test maps, the limit for shuffled labels is 3.9 standard errors above chance.
    samples, X = simulate_study(80 if shuffled else 40)
    if shuffled:
        samples["label"] = np.random.default_rng(0).permutation(samples["label"])
    entry = {"model": name, "settings": SHORT_TRAINING if MODELS[name].is_network else {}}
    if name == "feature_grouping":
        entry["settings"] = SHORT_TRAINING | {"n_groupings": 5}
    (fit,) = create_fits(samples, X, entry, create_design(), directory=tmp_path)
    accuracy = score_predictions(fit.predict_test())["accuracy"]
    assert accuracy < 0.55 if shuffled else accuracy > 0.85
    assert np.isfinite(compute_fit_maps(fit)["pattern"]).all()


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.regressor])
def test_every_regressor_decodes_a_continuous_signal(tmp_path, name):
    samples, X = simulate_study(20, strength=0)
    target = np.random.default_rng(1).standard_normal(len(X))
    X += np.outer(target, get_signal_region(0)).astype(np.float32)
    samples = samples.drop(columns="label").assign(target=target)
    (fit,) = create_fits(samples, X, name, create_design(), directory=tmp_path)
    assert score_predictions(fit.predict_test())["explained_variance"] > 0.75
    assert np.corrcoef(compute_fit_maps(fit)["pattern"][0], get_signal_region(0))[0, 1] > 0.8
