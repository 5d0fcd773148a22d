"""Volumes drawn as rows of slices."""

import textwrap
from collections.abc import Sequence

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from parcelwise.report.colours import ColourScale, blend_colours, colour_labels
from parcelwise.report.figure import GREY, truncate_label
from parcelwise.report.volume_display import VolumeDisplay

_N_SLICES = 8
# A slice with this fraction of a map's peak shows it well enough.
_MIN_PEAK_FRACTION = 0.8
# In inches.
_WIDTH, _MAX_ROW_HEIGHT, _BAR_HEIGHT = 7.6, 2.0, 1.3
_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 1.2, 1.1, 0.3, 0.3


class SlicePlotter:
    """Draws (n_features,) maps as slices: axial, unless the mask is one other slice."""

    def __init__(self, display: VolumeDisplay) -> None:
        self._display = display
        shape = display.feature_indices.shape
        self._axis = shape.index(1) if 1 in shape[:2] and shape[2] > 1 else 2
        self._plane_axes = tuple(axis for axis in range(3) if axis != self._axis)
        self._indices = self._select_slices(display.feature_indices >= 0)
        self._is_horizontal = len(self._indices) == 1

    def _select_slices(self, is_shown: np.ndarray) -> np.ndarray:
        # Quantiles of the voxels, not of the bounding box, so that no slice is nearly empty.
        indices = np.nonzero(is_shown)[self._axis]
        quantiles = np.quantile(indices, np.linspace(0.04, 0.97, _N_SLICES), method="nearest")
        return np.unique(quantiles)

    def _move_slices_to_peaks(self, magnitudes: list[np.ndarray], is_thresholded: bool) -> None:
        """Move the nearest slice to each map's peak and, if thresholded, to its other voxels."""
        unmoved, moved = list(self._indices), list[int]()

        def move_slice(target: int) -> None:
            if unmoved:
                unmoved.remove(min(unmoved, key=lambda index: abs(index - target)))
                moved.append(target)

        for volume in magnitudes:
            peaks = volume.max(axis=self._plane_axes)
            if peaks[moved].max(initial=0) < _MIN_PEAK_FRACTION * peaks.max():
                move_slice(int(peaks.argmax()))
        if is_thresholded and moved:
            min_distance = len(peaks) / (2 * _N_SLICES)
            for target in self._select_slices(np.any(magnitudes, axis=0)):
                if np.abs(target - np.array(moved)).min() > min_distance:
                    move_slice(target)
        self._indices = np.unique(moved + unmoved)

    def _concatenate_slices(self, planes: list[np.ndarray], fill_value: float) -> np.ndarray:
        # Adjacent slices without background, as in a simulation, need a visible gap.
        margin = 2 + len(planes[0]) // 40
        return np.hstack(
            [np.pad(np.rot90(plane), margin, constant_values=fill_value) for plane in planes]
        )

    def _create_feature_row(self) -> np.ndarray:
        """Return the index of the feature at each pixel of a row, or -1."""
        pixels = np.ix_(*(self._display.pixel_voxels[axis] for axis in self._plane_axes))
        volume = self._display.feature_indices
        planes = [volume.take(index, self._axis)[pixels] for index in self._indices]
        return self._concatenate_slices(planes, -1)

    def _create_underlay_row(self) -> np.ndarray:
        positions = self._display.pixel_positions[self._axis]
        pixels = np.abs(positions - self._indices[:, None]).argmin(axis=1)
        planes = [self._display.underlay.take(pixel, self._axis) for pixel in pixels]
        return self._concatenate_slices(planes, 255) / np.float32(255)

    def _stack_rows(self, rows: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(rows, axis=int(self._is_horizontal))

    def _draw_rows(self, rows: list[np.ndarray], names: Sequence[str]) -> tuple[Figure, Axes]:
        height, width = rows[0].shape[:2]
        # With an alpha channel, matplotlib does not convert the image for each format.
        mosaic = self._stack_rows([np.full((height, width, 4), 255, np.uint8)] * len(rows))
        mosaic[..., :3] = 255 * self._stack_rows(rows)
        shape = np.array(mosaic.shape[1::-1])
        inches = shape * min(_WIDTH / shape[0], _MAX_ROW_HEIGHT / height)
        left = 0.2 if self._is_horizontal else _LEFT_MARGIN
        size = np.maximum(inches, [0, _BAR_HEIGHT - _TOP_MARGIN])
        size += [left + _RIGHT_MARGIN, _TOP_MARGIN + _BOTTOM_MARGIN]
        figure = Figure(tuple(size), dpi=150)
        bottom = (size[1] - inches[1]) / 2
        axes = figure.add_axes((left / size[0], bottom / size[1], *(inches / size)))
        axes.imshow(mosaic, aspect="auto", interpolation="none")
        # Text is several times faster to draw than ticks.
        axes.set_axis_off()
        slice_width = width / len(self._indices)
        for row, name in enumerate(names):
            name = textwrap.fill(truncate_label(name, 44), 15)
            if self._is_horizontal:
                axes.text((row + 0.5) * width, height, name, ha="center", va="top")
            else:
                axes.text(-0.005 * width, (row + 0.5) * height, name, ha="right", va="center")
        for column, coordinate in enumerate(self._format_coordinates()):
            y, alignment = (0, "bottom") if self._is_horizontal else (len(mosaic), "top")
            axes.text((column + 0.5) * slice_width, y, coordinate, ha="center", va=alignment)
        if self._display.has_sides:
            sides = "PA" if self._axis == 0 else "LR"
            for side, fraction in zip(sides, (0.1, 0.9), strict=True):
                axes.text(fraction * slice_width, 0, side, color=GREY, ha="center", va="bottom")
        return figure, axes

    def _format_coordinates(self) -> list[str]:
        centre = np.array(self._display.feature_indices.shape) / 2
        points = np.tile(centre, (len(self._indices), 1))
        points[:, self._axis] = self._indices
        millimetres = nib.affines.apply_affine(self._display.affine, points)[:, self._axis]
        return [
            f"{'xyz'[self._axis]} = {position:z.0f}".replace("-", "−") for position in millimetres
        ]

    def plot_values(
        self, maps: dict[str, np.ndarray], scale: ColourScale, outline: np.ndarray | None = None
    ) -> Figure:
        """Draw a row for each map, and outline the features where ``outline`` is positive."""
        magnitudes = [
            self._display.to_volume(np.nan_to_num(np.abs(values - scale.centre)), 0)
            for values in maps.values()
        ]
        self._move_slices_to_peaks(magnitudes, scale.is_thresholded)
        features, underlay = self._create_feature_row(), self._create_underlay_row()
        pixel_values = (np.append(values, np.float32("nan"))[features] for values in maps.values())
        rows = [blend_colours(scale.get_colours(row), underlay) for row in pixel_values]
        figure, axes = self._draw_rows(rows, list(maps))
        size = figure.get_size_inches()
        width, height = np.array([0.1, _BAR_HEIGHT]) / size
        bottom = 1 - 0.15 / size[1] - height
        scale.add_colour_bar(
            figure, figure.add_axes((axes.get_position().x1 + width, bottom, width, height))
        )
        if outline is not None:
            regions = np.append(outline > 0, False)[features]
            axes.contour(
                self._stack_rows([regions] * len(rows)), [0.5], colors="#00a040", linewidths=1
            )
        return figure

    def plot_labels(self, levels: dict[str, np.ndarray]) -> Figure:
        """Draw a row for each level of a parcellation, finest first."""
        features, underlay = self._create_feature_row(), self._create_underlay_row()
        rows = [
            np.where(features[..., None] < 0, underlay[..., None], colours.take(features, 0))
            for colours in colour_labels(list(levels.values()))
        ]
        return self._draw_rows(rows, list(levels))[0]
