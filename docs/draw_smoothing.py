"""Makes smoothing.png: the main chart of the sample's report. Needs the dev extra and Chromium."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from ewabeam_jobs.cli import main

DOCS = Path(__file__).resolve().parent
sys.path.append(str(DOCS.parent / "tests"))

from browser import chromium, open_report  # noqa: E402

with tempfile.TemporaryDirectory() as folder, chromium() as browser:
    page = Path(folder, "report.html")
    sample = DOCS.parent / "samples/sensors.csv"
    assert main(["report", sample, "--key", "sensor", "--value", "temp", "-o", page]) == 0
    screen = {"width": 1380, "height": 900, "deviceScaleFactor": 1.5, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    open_report(browser, page)
    browser.execute_script("document.querySelector('#plot + *').hidden = true")
    shot = browser.find_element("id", "overview").screenshot_as_png
picture = Image.open(io.BytesIO(shot)).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
picture.save(DOCS / "smoothing.png", optimize=True)
