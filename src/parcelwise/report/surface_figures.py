"""Maps and parcellations drawn on the inflated cortex and on subcortical slices."""

import textwrap
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.figure import Figure

from parcelwise.report.colours import ColourScale, blend_colours, colour_labels
from parcelwise.report.figure import truncate_label
from parcelwise.report.surface_views import (
    VIEW_WIDTH,
    View,
    get_vertex_features,
    inflate_mesh,
    list_drawn_hemispheres,
    render_views,
)
from parcelwise.spaces.base import FeatureSpace
from parcelwise.spaces.surface.layout import SUBCORTEX
from parcelwise.spaces.surface.space import SurfaceSpace

_DPI = 200
# In inches.
_LEFT_MARGIN, _RIGHT_MARGIN, _MARGIN, _BAR_HEIGHT = 1.2, 1.1, 0.15, 1.1
_TITLE_PIXELS = 40
_HEMISPHERE_GAP_MILLIMETRES = 6


def can_draw(space: FeatureSpace) -> bool:
    """Return whether ``space`` has a mesh or subcortical voxels."""
    return isinstance(space, SurfaceSpace) and bool(
        list_drawn_hemispheres(space) or SUBCORTEX in space.parts
    )


def plot_values(space: FeatureSpace, maps: Mapping[str, np.ndarray], scale: ColourScale) -> Figure:
    """Draw a row for each (n_features,) map, with the anatomy where it is NaN, and a colour bar."""
    overlays = {name: scale.cmap(scale.norm(np.append(maps[name], np.nan))) for name in maps}
    figure = _draw_rows(space, overlays)
    width, height = figure.get_size_inches()
    bar_height = min(_BAR_HEIGHT / height, 0.8)
    left = 1 - (_RIGHT_MARGIN - _MARGIN) / width
    scale.add_colour_bar(
        figure, figure.add_axes((left, (1 - bar_height) / 2, 0.12 / width, bar_height))
    )
    return figure


def plot_labels(space: FeatureSpace, labels: Mapping[str, np.ndarray]) -> Figure:
    """Draw a row for each level of (n_features,) labels, finest first. 0 is the background."""
    levels = [np.append(level, 0) for level in labels.values()]
    overlays = {
        name: np.column_stack([colours, level > 0])
        for name, level, colours in zip(labels, levels, colour_labels(levels), strict=True)
    }
    return _draw_rows(space, overlays)


def list_meshes(space: FeatureSpace) -> list[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Return each hemisphere's name, inflated coordinates, faces and each vertex's feature or -1.

    The hemispheres are placed on either side of x = 0.
    """
    assert isinstance(space, SurfaceSpace)
    meshes = []
    for side in list_drawn_hemispheres(space):
        points, sign = inflate_mesh(space.meshes[side])[0], -1 if side == "left" else 1
        shift = sign * (_HEMISPHERE_GAP_MILLIMETRES / 2 - (sign * points[:, 0]).min())
        points = points + np.array([shift, 0, 0], np.float32)
        meshes.append((side, points, space.meshes[side].faces, get_vertex_features(space, side)))
    return meshes


def _join_views(
    views: list[View], get_image: Callable[[View], np.ndarray], width: int
) -> np.ndarray:
    """Return the RGB images of ``views`` side by side, on white."""
    row = np.full((max(len(view.features) for view in views), width, 3), 255, np.uint8)
    for index, view in enumerate(views):
        height, view_width = view.features.shape
        row[:height, index * view_width : (index + 1) * view_width] = 255 * get_image(view)
    return row


def _draw_rows(space: FeatureSpace, overlays: Mapping[str, np.ndarray]) -> Figure:
    """Draw (n_features + 1, 4) RGBA colours, the last of which is for pixels without a feature."""
    assert isinstance(space, SurfaceSpace)
    view_rows = render_views(space)
    width = max(VIEW_WIDTH, *(len(views) * views[0].features.shape[1] for views in view_rows))
    strips: list[np.ndarray] = []
    titles, name_positions = [], []
    for index, overlay in enumerate(overlays.values()):
        colours, top = overlay.astype(np.float32), sum(map(len, strips))

        def get_image(view: View, colours: np.ndarray = colours) -> np.ndarray:
            image = blend_colours(colours.take(view.features, 0), view.grey_levels)
            return image * view.illumination[..., None]

        for views in view_rows:
            strips.append(_join_views(views, get_image, width))
            if index == len(overlays) - 1:
                y, view_width = sum(map(len, strips)), views[0].features.shape[1]
                titles += [((i + 0.5) * view_width, y, view.title) for i, view in enumerate(views)]
                strips.append(np.full((_TITLE_PIXELS, width, 3), 255, np.uint8))
        name_positions.append((top + sum(map(len, strips))) / 2)
    mosaic = np.concatenate(strips)
    inches = np.array(mosaic.shape[1::-1]) / _DPI
    size = inches + np.array([_LEFT_MARGIN + _RIGHT_MARGIN, 2 * _MARGIN])
    figure = Figure(tuple(size), dpi=_DPI)
    axes = figure.add_axes((_LEFT_MARGIN / size[0], _MARGIN / size[1], *(inches / size)))
    axes.imshow(mosaic, aspect="auto", interpolation="none")
    axes.set_axis_off()
    for name, centre in zip(overlays, name_positions, strict=True):
        axes.text(
            -0.005 * width,
            centre,
            textwrap.fill(truncate_label(name, 44), 15),
            ha="right",
            va="center",
        )
    for x, y, title in titles:
        axes.text(x, y, title, ha="center", va="top")
    return figure
