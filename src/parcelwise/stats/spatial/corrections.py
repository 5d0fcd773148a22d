"""P-values that are corrected for testing many locations (Nichols and Holmes 2002, HBM 15:1)."""

__lazy_modules__ = [
    "parcelwise.core.threads",
    "parcelwise.stats.spatial.clusters",
    "parcelwise.stats.spatial.tfce",
    "scipy.sparse",
    "scipy.stats",
]

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import false_discovery_control

from parcelwise.core.threads import map_in_threads
from parcelwise.model_selection.p_values import compute_fwe_p_values
from parcelwise.stats.spatial.clusters import compute_cluster_masses
from parcelwise.stats.spatial.null import NullDistribution
from parcelwise.stats.spatial.tfce import compute_tfce

CLUSTER_CORRECTIONS = ("cluster_mass", "tfce")
# Tied scores are then equal.
_DECIMALS = 7


@dataclass(frozen=True)
class Correction:
    """``method`` is "max_statistic", "cluster_mass", "tfce" or "fdr".

    ``cluster_threshold`` is the uncorrected p-value that forms the clusters of "cluster_mass".
    """

    method: str = "max_statistic"
    alpha: float = 0.05
    cluster_threshold: float = 0.001

    @property
    def needs_maps(self) -> bool:
        """Whether the null distribution must store whole maps."""
        return self.method in CLUSTER_CORRECTIONS

    @property
    def p_kind(self) -> str:
        """The name of the p-value that is compared with ``alpha``."""
        return "p_fdr" if self.method == "fdr" else "p_fwe"

    def compute_maps(
        self, null: NullDistribution, location_count: int, adjacency: csr_array | None = None
    ) -> dict[str, np.ndarray]:
        """Return ``score`` and, given permutations, ``p_value``, ``p_fwe`` and any ``p_fdr``.

        Each has shape (location_count,), and is NaN where nothing was scored. Without
        ``adjacency``, a cluster correction is replaced by the maximum statistic.
        """
        scores = null.expand_blocks(null.scores, location_count)
        if not null.permutation_count:
            return {"score": scores.round(_DECIMALS)}
        is_scored = ~np.isnan(scores)
        p_values = null.expand_blocks(null.exceedances, location_count) / len(null.maxima)
        statistics, maxima = np.abs(scores) if null.is_two_sided else scores, null.maxima
        if self.needs_maps and adjacency is not None and is_scored.any():
            statistics, maxima = self._compute_cluster_statistics(null, adjacency)
        p_fwe = np.where(is_scored, compute_fwe_p_values(statistics, maxima[1:]), np.nan)
        maps = {"score": scores.round(_DECIMALS), "p_value": p_values, "p_fwe": p_fwe}
        if self.method == "fdr":
            maps["p_fdr"] = p_values.copy()
            maps["p_fdr"][is_scored] = false_discovery_control(p_values[is_scored])
        return maps

    def _compute_cluster_statistics(
        self, null: NullDistribution, adjacency: csr_array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each location's observed statistic, and each row's maximum."""
        baseline = 0 if null.is_two_sided else null.compute_map_quantile(0.5)
        threshold = null.compute_map_quantile(1 - self.cluster_threshold) - baseline

        def enhance_map(heights: np.ndarray) -> np.ndarray:
            if self.method == "tfce":
                return compute_tfce(heights, adjacency)
            return compute_cluster_masses(heights, adjacency, threshold)

        def compute_statistics(values: np.ndarray) -> np.ndarray:
            negative = enhance_map(-values) if null.is_two_sided else 0
            return enhance_map(values - baseline) + negative

        observed, maxima = None, []
        for maps in null.iter_map_batches(adjacency.shape[0], baseline):
            observed = compute_statistics(maps[0]) if observed is None else observed
            maxima += map_in_threads(lambda h: compute_statistics(h).max(), list(maps), "Clusters")
        return np.asarray(observed), np.array(maxima)
