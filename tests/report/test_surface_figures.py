import numpy as np
from surface_helpers import create_brain_models, write_cifti, write_mesh

from parcelwise.report.colours import ColourScale
from parcelwise.report.surface_figures import can_draw, plot_labels, plot_values
from parcelwise.report.surface_views import render_views
from parcelwise.spaces.factory import derive_space


def test_each_view_shows_the_near_side_in_anatomical_orientation(tmp_path):
    axis = create_brain_models(has_subcortex=True)
    path = write_cifti(tmp_path / "a.dscalar.nii", np.ones(len(axis)), axis)
    space = derive_space(path, write_mesh(tmp_path))
    cortex, subcortex = render_views(space)
    # The x of the visible half of a sphere, and the direction of anterior in the image.
    expected = {
        "L lateral": (-35, -1),
        "L medial": (-15, 1),
        "R medial": (15, -1),
        "R lateral": (35, 1),
    }
    for view in cortex:
        rows, columns = np.nonzero(view.features >= 0)
        x, y, z = space.coordinates[view.features[rows, columns]].T
        expected_x, direction = expected.pop(view.title)
        assert abs(x.mean() - expected_x) < 5
        assert np.corrcoef(columns, y)[0, 1] * direction > 0.9
        assert np.corrcoef(rows, z)[0, 1] < -0.9
    assert not expected
    rows, columns = np.nonzero(subcortex[0].features >= 0)
    x, y, _ = space.coordinates[subcortex[0].features[rows, columns]].T
    assert np.corrcoef(columns, x)[0, 1] > 0.9 and np.corrcoef(rows, y)[0, 1] < -0.9

    values = np.where(space.structures == "CORTEX_RIGHT", 1.0, np.nan)
    figure = plot_values(space, {"a": values}, ColourScale.from_maps([values], "Weight"))
    is_coloured = np.ptp(figure.axes[0].images[0].get_array(), axis=2).any(axis=0)
    assert np.flatnonzero(is_coloured).min() > len(is_coloured) / 2
    assert plot_labels(space, {"level": np.arange(space.n_features) % 3}).axes[0].images


def test_cortex_without_a_mesh_cannot_be_drawn(tmp_path):
    axis = create_brain_models()
    assert not can_draw(
        derive_space(write_cifti(tmp_path / "a.dscalar.nii", np.ones(len(axis)), axis))
    )
