"""The models that a study can name. A new model needs an estimator class and an entry here."""

from dataclasses import dataclass, field
from typing import Any, Literal

from parcelwise.models.vbk.memory import estimate_peak_bytes


@dataclass(frozen=True)
class ModelSpec:
    """A model's estimator classes, capabilities and resource requirements.

    Attributes
    ----------
    name : the value of `model` in the config
    summary : a phrase for the Methods paragraph
    classifier, regressor : import paths of the estimators for `label` and `target` studies
    parameters : constructor arguments
    parcels : whether it takes a parcellation, or the name of the parameter that enables one
    spatial, needs_grid : whether it needs the features' geometry, and if that must be a voxel grid
    device : the device that its jobs request. "gpu" models also run on a CPU.
    in_memory : whether it loads the whole matrix, and so has a row in ``vbk.memory``
    is_threaded : whether threads accelerate it and leave its result bit-identical
    bytes_per_voxel : its memory in addition to the data
    relative_fit_time : its fit time relative to `fgl`
    references : keys of the publications to cite
    fast_permutations : what its `predict_permuted` refits: the "model", or the model with the
        "fixed_prior" that does not depend on the outcomes
    is_external : whether it is a user's estimator, whose ``name`` is its import path
    has_weights : whether it is affine, unless its parameters add a non-linearity
    bytes_per_value, bytes_per_sample_pair : its memory for each cell of the matrix and of its Gram
    """

    name: str
    summary: str
    classifier: str | None = None
    regressor: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    parcels: bool | str = False
    spatial: bool = False
    needs_grid: bool = False
    device: Literal["cpu", "gpu"] = "cpu"
    in_memory: bool = False
    is_threaded: bool = False
    bytes_per_voxel: int = 0
    relative_fit_time: int = 1
    references: tuple[str, ...] = ()
    fast_permutations: Literal["model", "fixed_prior"] | None = None
    is_external: bool = False
    has_weights: bool = True
    bytes_per_value: int = 0
    bytes_per_sample_pair: int = 0

    @property
    def is_network(self) -> bool:
        """Whether it is trained by gradient descent."""
        return self.device == "gpu"

    def estimate_memory_bytes(self, n_samples: int, n_features: int) -> int:
        """Return the peak memory of a fit, excluding the buffers for reading a mapped matrix."""
        data_bytes = estimate_peak_bytes(self.name, n_samples, n_features) if self.in_memory else 0
        data_bytes += n_samples * n_features * self.bytes_per_value
        return (
            data_bytes
            + self.bytes_per_sample_pair * n_samples**2
            + self.bytes_per_voxel * n_features
        )


def define_external_model(import_path: str, is_classifier: bool, has_weights: bool) -> ModelSpec:
    return ModelSpec(
        import_path,
        f"the estimator {import_path}",
        import_path if is_classifier else None,
        None if is_classifier else import_path,
        relative_fit_time=20,
        is_external=True,
        has_weights=has_weights,
        # The standardised maps in float32, and the float64 copy that most estimators make.
        bytes_per_value=12,
    )


def _define_network(name: str, summary: str, class_name: str, **fields: Any) -> ModelSpec:
    fields.setdefault("references", ("fgl",))
    classifier = f"parcelwise.models.networks.estimators.{class_name}"
    return ModelSpec(name, summary, classifier, device="gpu", **fields)


def _define_fgl_network(*widths: int) -> ModelSpec:
    summary = f"a {len(widths)}-layer Fixed Grouping Layer network trained with Adam"
    parameters = {"widths": list(widths)}
    return _define_network(
        f"fgl{len(widths)}", summary, "FGLNetwork", parameters=parameters, parcels=True
    )


def _define_baseline(name: str, summary: str, class_name: str, **fields: Any) -> ModelSpec:
    regressor = f"parcelwise.models.vbk.baselines.{class_name}"
    return ModelSpec(name, summary, regressor=regressor, in_memory=True, **fields)


_SPECS = [
    ModelSpec(
        "fgl",
        "a weighted average of L2-penalised linear models (discriminant analyses for classes, "
        "ridge regressions for a target) with priors on the weights that follow a hierarchy of "
        "parcels, whose penalties, priors and weights were estimated within the training maps",
        "parcelwise.models.linear.fgl.FGLClassifier",
        "parcelwise.models.linear.fgl.FGLRegressor",
        parcels=True,
        is_threaded=True,
        fast_permutations="fixed_prior",
        references=("fgl",),
    ),
    ModelSpec(
        "linear",
        "L2-penalised linear discriminant analysis (ridge regression for a target) of standardised "
        "features, with the penalty selected by cross-validation within the training maps",
        "parcelwise.models.linear.linear.LinearClassifier",
        "parcelwise.models.linear.linear.LinearRegressor",
        is_threaded=True,
        fast_permutations="model",
    ),
    ModelSpec(
        "svm",
        "a linear support vector machine on standardised voxels (C = 1 unless stated; for classes, "
        "class-weighted, one against the rest, with thresholds set within the training maps)",
        "parcelwise.models.linear.svm.SVMClassifier",
        "parcelwise.models.linear.svm.SVMRegressor",
        is_threaded=True,
        bytes_per_sample_pair=32,
    ),
    _define_fgl_network(8),
    _define_fgl_network(8, 64),
    _define_fgl_network(8, 64, 128),
    _define_network("lr", "multinomial logistic regression trained with Adam", "LogisticNetwork"),
    _define_network(
        "fnn",
        "a fully connected network",
        "FeedforwardNetwork",
        bytes_per_voxel=10_240,
        relative_fit_time=10,
    ),
    _define_network(
        "conv",
        "a convolutional network",
        "ConvNetwork",
        spatial=True,
        needs_grid=True,
        relative_fit_time=20,
    ),
    _define_network(
        "coordconv",
        "a convolutional network with coordinate channels",
        "ConvNetwork",
        parameters={"coordinates": True},
        spatial=True,
        needs_grid=True,
        relative_fit_time=20,
        references=("coordconv",),
    ),
    _define_network(
        "feature_grouping",
        "a linear model regularised by random feature grouping",
        "FeatureGroupingNetwork",
        spatial=True,
        relative_fit_time=4,
        references=("feature_grouping",),
    ),
    ModelSpec(
        "vbk",
        "VBK, a Bayesian mixture prior on the weights",
        "parcelwise.models.vbk.classifier.VBKClassifier",
        "parcelwise.models.vbk.regressor.VBKRegressor",
        parcels="spatial",
        in_memory=True,
        relative_fit_time=40,
        references=("vbk",),
    ),
    _define_baseline("ridge", "ridge regression", "Ridge"),
    _define_baseline("ard", "automatic relevance determination", "ARD"),
    _define_baseline("enet", "the elastic net", "ElasticNet"),
    _define_baseline("svr", "linear support vector regression", "SVR"),
    _define_baseline("rvm", "a linear relevance vector machine", "RVM", references=("rvm",)),
]
MODELS = {spec.name: spec for spec in _SPECS}
