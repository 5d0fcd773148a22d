"""The colours of brain maps and parcellations, on any type of space."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, ListedColormap, Normalize, hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

BACKGROUND_LEVEL = 0.88
# A few extreme features would otherwise compress the scale of an unthresholded map.
_CLIP_QUANTILE = 0.998
# An unthresholded map is opaque beyond this fraction of its scale.
_OPAQUE_FRACTION = 0.55


@dataclass(frozen=True)
class ColourScale:
    """Colours from ``low`` to ``high``. NaN is transparent.

    Attributes
    ----------
    centre : the value of no effect, such as 0 or the chance level
    extend : the ends at which values are clipped, which the colour bar marks with arrows
    is_thresholded : if false, values near ``centre`` are translucent and show the anatomy
    """

    label: str
    low: float
    centre: float
    high: float
    extend: str = "neither"
    is_thresholded: bool = False

    @classmethod
    def from_maps(cls, maps: Iterable[np.ndarray], label: str, centre: float = 0) -> Self:
        """Return one scale for all ``maps``, which are thresholded if they contain NaN."""
        values = np.concatenate(list(maps)) - centre
        is_thresholded = bool(np.isnan(values).any())
        values = values[np.abs(values) > 0]
        if not len(values):
            return cls(label, centre, centre, centre + 1, is_thresholded=is_thresholded)
        quantile = 1 if is_thresholded else _CLIP_QUANTILE
        limit = float(np.quantile(np.abs(values), quantile, method="higher"))
        low, high = centre - limit * (values.min() < 0), centre + limit * (values.max() > 0)
        extend = ("neither", "min", "max", "both")[
            int(values.min() < -limit) + 2 * int(values.max() > limit)
        ]
        return cls(label, float(low), centre, float(high), extend, is_thresholded)

    @property
    def norm(self) -> Normalize:
        return Normalize(self.low, self.high)

    @cached_property
    def cmap(self) -> Colormap:
        offsets = np.linspace(self.low, self.high, 255) - self.centre
        offsets /= np.abs(offsets).max()
        if self.is_thresholded:
            # Every value that is drawn must stand out from grey anatomy.
            positive = colormaps["autumn"](0.9 * offsets)
            negative = colormaps["winter"](-0.9 * offsets) * [1, 1, 0, 1] + [0, 0, 1, 0]
            is_positive = (offsets >= 0) & (self.high > self.centre)
            colours = np.where(is_positive[:, None], positive, negative)
        else:
            colours = colormaps["RdBu_r"](0.5 + 0.2 * np.sign(offsets) + 0.28 * offsets)
            colours[:, 3] = np.minimum(np.abs(offsets) / _OPAQUE_FRACTION, 1) ** 1.5
        return ListedColormap(colours).with_extremes(bad=(0, 0, 0, 0))

    def get_colours(self, values: np.ndarray) -> np.ndarray:
        """Return ``cmap(norm(values))`` in single precision, in a fraction of its time."""
        count = self.cmap.N
        indices = ((values - self.low) * (count / (self.high - self.low))).clip(0, count - 1)
        palette = self.cmap(np.append(np.linspace(0, 1, count), np.nan)).astype(np.float32)
        return palette.take(np.where(np.isnan(indices), count, indices).astype(int), 0)

    def add_colour_bar(self, figure: Figure, axes: Axes) -> None:
        """Draw the colour bar in ``axes``."""
        colours = self.cmap(np.arange(self.cmap.N))
        opaque = ListedColormap(blend_colours(colours, np.full(len(colours), BACKGROUND_LEVEL)))
        bar = figure.colorbar(
            ScalarMappable(self.norm, opaque),
            axes,
            extend=self.extend,
            extendfrac=0.08,
            ticks=MaxNLocator(4, steps=[1, 2, 5, 10]),
            format=FuncFormatter(lambda value, _: f"{value:z.3g}".replace("-", "−")),
        )
        bar.set_label(self.label, size=8)
        bar.ax.tick_params(labelsize=8)


def blend_colours(overlay: np.ndarray, grey_levels: np.ndarray) -> np.ndarray:
    """Return the RGB colours of a (..., 4) RGBA ``overlay`` on (...) ``grey_levels``."""
    # With the channels first, each operation runs over long rows.
    *channels, alpha = np.moveaxis(overlay, -1, 0)
    background = (1 - alpha) * grey_levels
    return np.stack([alpha * channel + background for channel in channels], axis=-1).clip(0, 1)


def colour_labels(levels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return RGB colours for integer labels, finest level first. 0 is the background.

    A parcel's hue is near that of its parent.
    """
    rng, hues = np.random.default_rng(0), None
    colours: list[np.ndarray] = []
    for labels in reversed(levels):
        hsv = rng.uniform([-0.035, 0.3, 0.55], [0.035, 0.95, 1], (labels.max() + 1, 3))[labels]
        # Steps of the golden angle separate the hues of the coarsest level.
        hues = labels * 0.381966 if hues is None else hues + hsv[..., 0]
        hsv[..., 0] = hues % 1
        colours.insert(0, np.where(labels[..., None] > 0, hsv_to_rgb(hsv), BACKGROUND_LEVEL))
    return colours
