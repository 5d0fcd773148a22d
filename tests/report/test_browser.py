"""The page in Chromium, from disk and from a local server."""

import re
import shutil
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import MASK
from report.browser import open_page
from report.studies import write_results

from parcelwise.core.tsv import write_tsv
from parcelwise.report.page import write_page
from parcelwise.report.study_figures import draw_figures
from parcelwise.report.viewer import write_viewer
from parcelwise.spaces.factory import derive_space
from parcelwise.spaces.units import UnitSpaces
from parcelwise.spaces.volume.grid import Grid
from parcelwise.spaces.volume.space import VolumeSpace

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
OTHER_MASK = VolumeSpace(
    np.ones((5, 7, 4), bool), Grid.from_affine((5, 7, 4), np.diag([2.0, -3, 4, 1]))
)


def write_report(directory, studies):
    for results in studies.values():
        if not (results.directory / "figures").exists():
            write_viewer(results, results.directory / "viewer")
            figure = {"name": ["pattern"], "section": "maps", "caption": "", "width": 900}
            write_tsv(pd.DataFrame(figure), results.directory / "figures/figures.tsv")
            write_tsv(pd.DataFrame({"warning": []}), results.directory / "figures/warnings.tsv")
    write_page(directory / "index.html", {name: r.settings for name, r in studies.items()}, {})
    return (directory / "index.html").as_uri()


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    native = UnitSpaces({"000": MASK, "001": OTHER_MASK}, "subject")
    within = {"within": "subject", "group": "run", "subject_count": 2}
    studies = {
        "pain #1": write_results(directory / "pain #1"),
        "native": write_results(directory / "native", native, **within),
    }
    with pytest.MonkeyPatch.context() as patch:
        # The test process has threads, so it must not fork workers.
        patch.setenv("OMP_NUM_THREADS", "1")
        draw_figures(
            studies["pain #1"], directory / "pain #1/figures", directory / "pain #1/viewer"
        )
    write_report(directory, studies)
    return studies


@pytest.fixture(scope="module")
def urls(studies):
    directory = studies["native"].directory.parent
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield {"file": directory.as_uri(), "http": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with open_page(tmp_path_factory.mktemp("profile")) as page:
        yield page
        assert page.errors == []


def query(page, selector, expression, viewer=1):
    return page.evaluate(f"document.querySelector('#viewer-{viewer} {selector}').{expression}")


def select_map(page, title, viewer=1):
    index = query(page, "select", "innerText", viewer).split("\n").index(title)
    query(page, "select", f"selectedIndex = {index}", viewer)
    query(page, "select", "dispatchEvent(new Event('change'))", viewer)
    page.wait_for_viewers()


def read_cursor(page, viewer=1):
    """Return the coordinates and the value that the viewer prints."""
    text = query(page, "output", "textContent", viewer).replace("−", "-")
    *position, value = map(float, re.fullmatch(r"At \((.*), (.*), (.*)\) mm: (.*)", text).groups())
    return position, value


def check_peak(page, results, path, unit="", viewer=1):
    values = results.read_map(path, unit)
    position, value = read_cursor(page, viewer)
    assert position == pytest.approx(
        results.load_space(unit).coordinates[values.argmax()], abs=0.06
    )
    assert value == 12.346


@pytest.mark.parametrize("scheme", ["file", "http"])
def test_the_selected_map_survives_a_link_and_back(page, urls, studies, scheme):
    page.open_report(f"{urls[scheme]}/index.html")
    check_peak(page, studies["pain #1"], "maps/linear/heat_pattern.nii.gz")
    select_map(page, "svm · heat vs cold · weights")
    page.evaluate("window.isOld = true")
    page.evaluate("document.querySelector('figure a').click()")
    page.wait_until("location.href.endsWith('.png') && document.readyState == 'complete'")
    page.evaluate("history.back()")
    page.wait_for_viewers()
    assert not page.evaluate("window.isOld")
    assert query(page, "select", "selectedOptions[0].text") == "svm · heat vs cold · weights"
    assert query(page, "a", "href").endswith("/svm_heat_weights.nii.gz")
    check_peak(page, studies["pain #1"], "maps/svm/heat_weights.nii.gz")


def test_coordinates_keys_and_the_peak_button_move_the_cursor(page, urls, studies):
    results, path = studies["pain #1"], "maps/linear/heat_pattern.nii.gz"
    page.open_report(f"{urls['file']}/index.html")
    select_map(page, "linear · heat vs cold · pattern, unthresholded")
    for axis, millimetres in enumerate((-3.4, 3, 0), 1):
        query(page, f"label:nth-child({axis}) [type=number]", f"value = {millimetres}")
    query(page, "[type=number]", "dispatchEvent(new Event('change'))")
    assert read_cursor(page)[0] == [-3, 3, 0]
    query(page, ".stage", "focus()")
    for key in ("ArrowLeft", "ArrowUp", "PageDown"):
        page.send("Input.dispatchKeyEvent", type="rawKeyDown", key=key)
    (expected,) = results.read_map(path)[(MASK.coordinates == [-6, 6, -3]).all(axis=1)]
    assert read_cursor(page) == ([-6, 6, -3], pytest.approx(expected, rel=1e-4))
    query(page, "button", "click()")
    check_peak(page, results, path)
    assert query(page, ".label", "textContent") == "Pattern (data units)"


def test_the_only_significant_voxel_is_drawn_where_a_click_finds_it(page, urls, studies):
    page.open_report(f"{urls['file']}/index.html")
    select_map(page, "linear · heat vs cold · pattern, FWE-corrected p ≤ 0.05")
    query(page, ".stage", "scrollIntoView({block: 'center'})")
    box = query(page, "canvas", "getBoundingClientRect().toJSON()")
    width, height = query(page, "canvas", "width"), query(page, "canvas", "height")
    # In the canvas's last third, which is the axial slice.
    start = 2 * width // 3
    x, y = page.evaluate(f"""(() => {{
        const context = document.querySelector('#viewer-1 canvas').getContext('2d');
        const {{ data, width }} = context.getImageData({start}, 0, {width - start}, {height});
        const pixels = [...Array(data.length / 4).keys()];
        const hits = pixels.filter((index) => data[4 * index] > 250 && data[4 * index + 2] < 5);
        const average = (values) => values.reduce((sum, value) => sum + value) / values.length;
        return [average(hits.map((i) => i % width)), average(hits.map((i) => (i / width) | 0))];
    }})()""")
    # The mask spans 24 mm in x, from -10.5, and left is left.
    assert read_cursor(page)[0][0] == pytest.approx(24 * x / (width - start) - 10.5, abs=0.5)
    query(page, "[type=number]", "value = 100")
    query(page, "[type=number]", "dispatchEvent(new Event('change'))")
    click = {"x": box["x"] + start + x, "y": box["y"] + y, "button": "left", "clickCount": 1}
    for kind in ("mousePressed", "mouseReleased"):
        page.send("Input.dispatchMouseEvent", type=kind, **click)
    check_peak(page, studies["pain #1"], "maps/linear/heat_pattern.nii.gz")


def test_each_native_space_has_its_own_coordinates(page, urls, studies):
    page.open_report(f"{urls['file']}/index.html")
    for unit in ("001", "000"):
        select_map(page, f"{unit} · svm · heat vs cold · weights", 2)
        check_peak(page, studies["native"], f"maps/svm/{unit}/heat_weights.nii.gz", unit, 2)


def test_two_models_download_under_different_names(page, urls, studies, tmp_path):
    page.send("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    page.open_report(f"{urls['file']}/index.html")
    for model in ("linear", "svm"):
        select_map(page, f"{model} · heat vs cold · weights")
        page.send(
            "Runtime.evaluate",
            expression="document.querySelector('.viewer a').click()",
            userGesture=True,
        )
        path, deadline = tmp_path / f"{model}_heat_weights.nii.gz", time.monotonic() + 30
        expected = (studies["pain #1"].directory / f"maps/{model}/heat_weights.nii.gz").read_bytes()
        while not (path.exists() and path.read_bytes() == expected):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_the_page_fits_a_phone_and_has_an_overview_and_numbered_references(page, urls, studies):
    page.open_report(f"{urls['file']}/index.html", width=390)
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    main_tables = "[...document.querySelectorAll('#overview .wide, .answer ~ .wide')].slice(0, 3)"
    assert page.evaluate(f"{main_tables}.every((box) => box.scrollWidth <= box.clientWidth)")
    overview = page.evaluate("document.querySelector('#overview').innerText")
    headline = page.evaluate("document.querySelector('.answer').innerText")
    for results in studies.values():
        assert all(f"{score:.1%}" in overview for score in results.summary["balanced_accuracy"])
    first = studies["pain #1"].summary.iloc[0]
    assert f"{first['balanced_accuracy']:.1%}" in headline and "svm" not in headline
    assert f"p = {first['p_value']:.3f}" in headline
    page.evaluate("scrollTo(0, 1e6); document.elementFromPoint(30, 20).click()")
    page.wait_until("scrollY == 0")
    assert page.evaluate(
        "[...document.links].every((a) => !a.hash || document.querySelector(a.hash))"
    )
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.methods'))")
    assert "[2] Nadeau C" in page.evaluate("getSelection().toString()")


def test_the_surface_viewer_shows_the_peak_and_its_hemisphere(page, tmp_path):
    paths = [tmp_path / f"{side}h.thickness.mgh" for side in "lr"]
    for path in paths:
        nib.MGHImage(np.ones((10242, 1, 1), np.float32), np.eye(4)).to_filename(path)
    spaces = UnitSpaces.from_space(derive_space(paths))
    results = write_results(tmp_path / "cortex", spaces)
    page.open_report(write_report(tmp_path, {"cortex": results}))
    check_peak(page, results, f"maps/linear/heat_pattern{results.load_space().map_suffix}")
    side = "Left" if read_cursor(page)[0][0] < 0 else "Right"
    assert query(page, ".stage :disabled", "textContent") == f"{side} hemisphere"
    # The pattern and its p-values, for each hemisphere.
    assert query(page, ".files", "childElementCount") == 4
