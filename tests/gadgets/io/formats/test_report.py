import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from mocostream.core.grid import Grid
from mocostream.core.motion.gating.gating import Gating
from mocostream.gadgets.io.formats.report_figures import HEIGHT, field_figure, gating_charts
from mocostream.gadgets.io.formats.report_pictures import white_level
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.messages import Key, Notice, Series
from support.finished_images import PLANE, finished_image, moved_image, save

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def page(folder, messages):
    save(Outputs(report=folder / "report.html"), messages)
    return (folder / "report.html").read_text("utf-8")


def test_the_worst_verdict_leads_and_nothing_names_the_patient_or_leaves_the_page(tmp_path):
    images = [moved_image(level="still"), moved_image(Key(slice=1), level="doubtful", seconds=1.234)]
    html = page(tmp_path, [*images, Notice("<img src=x>")])
    assert "<h1>Motion remains" in html and "1 still, 1 doubtful" in html and "<td>1.23</td>" in html
    assert "&lt;img src=x&gt;" in html and "<img src=x>" not in html
    text = re.sub(r"base64,[^\"]*", "", html)
    for identifier in ("Müller", "PX-40417", "1971", "2024", "880123", "1.2.826", "t2_blade", tmp_path.name):
        assert identifier not in text
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', html))


def test_blank_images_volumes_and_chains_without_motion_have_a_page(tmp_path):
    slab, blank = Grid((4, 5, 8), (20, 10, 8)), np.zeros(PLANE.shape, np.float32)
    moving = moved_image(Key(slice=1), grid=slab, fields=np.ones((3, 3, *slab.shape), np.float32))
    empty = moved_image(Key(slice=2), pixels=blank, fields=np.ones((3, 2, *PLANE.shape), np.float32))
    html = page(tmp_path, [finished_image(), moving, empty])
    assert "not assessed" in html and "central partition" in html and html.count('class="arrows"') == 2


def test_arrows_start_on_tissue_and_show_the_shot_that_moved_most():
    brightness, fields = np.zeros((4, 6)), np.zeros((3, 2, 4, 6))
    brightness[1, 4], fields[1, :, 1, 4], fields[2, :, 0, 0] = 1, (3, -4), 99
    figure = field_figure(fields, brightness, (8, 60))
    assert (figure.shot, figure.longest_mm, figure.arrows) == (1, 5, [[45, 3, 48, -1]])


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_in_a_browser_each_slider_uncovers_its_own_image(tmp_path):
    images = []
    for key in (Key(), Key(slice=1)):
        images.append(moved_image(key, pixels=np.ones(PLANE.shape, np.float32)))
        images.append(finished_image(key, series=Series.UNCORRECTED, pixels=np.full(PLANE.shape, 0.2)))
    drag = """<script>const slider = document.querySelectorAll("input")[1]; slider.value = 90;
        slider.dispatchEvent(new Event("input", {bubbles: true}))</script></body>"""
    (tmp_path / "dragged.html").write_text(page(tmp_path, images).replace("</body>", drag), "utf-8")
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    places = [
        f"--user-data-dir={tmp_path}/profile",
        f"--screenshot={tmp_path}/shot.png",
        "--window-size=1100,1800",
    ]
    subprocess.run(
        [CHROMIUM, *options, *places, tmp_path / "dragged.html"], check=True, capture_output=True, timeout=120
    )
    before = (np.asarray(Image.open(tmp_path / "shot.png").convert("RGB")) == 51).all(-1).sum(1)
    first, *_, second = before[before > 100]
    assert second / first == pytest.approx(90 / 50, rel=0.03)


def test_the_window_suits_the_brain_and_lets_the_scalp_clip():
    radius = np.hypot(*Grid((96, 96), (240, 240)).positions())
    assert white_level(np.select([radius < 70, radius < 78, radius < 86], [1.0, 0.1, 4])) == 1


def test_a_deep_breath_stays_within_its_chart():
    frames, breathing = np.arange(4), np.array([-0.3, 0, 1.15, 1.7])
    gating = Gating(frames=frames, seconds=frames / 2, weights=np.ones(4), states=frames, breathing=breathing)
    (chart,) = gating_charts(gating)
    assert all(0 <= y <= HEIGHT for _, y in chart.points(breathing)) and len(set(chart.dots)) == 4
