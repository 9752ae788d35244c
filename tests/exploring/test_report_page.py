"""The report as a person sees it, in headless Chromium."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from browser import chromium, is_installed, open_report, wait_for
from ewabeam_jobs.cli import main

SENSORS = Path(__file__).parents[2] / "samples/sensors.csv"
MAIN = "document.getElementById('main-chart')"


@pytest.fixture(scope="module")
def browser():
    if not is_installed():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Chromium is not installed: run .ci/install-servers")
    # Far from UTC, so that a time shown in the viewer's own zone would be noticed.
    with chromium(TZ="Pacific/Auckland") as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def run(source, *flags):
        if isinstance(source, pd.DataFrame):
            source.to_csv(source := tmp_path / "in.csv", index=False)
        assert main(["report", source, "-o", tmp_path / "r.html", *flags]) == 0
        open_report(browser, tmp_path / "r.html")

    return run


def find(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
    return browser.execute_script(script, selector)


def drawn(browser, chart):
    script = "return document.getElementById(arguments[0]).data.map((t) => [t.name, t.y])"
    return dict(browser.execute_script(script, chart))


def test_every_picture_is_drawn_with_no_request(browser, show):
    browser.get_log("performance")
    show(SENSORS, "--key", "sensor", "--value", "temp")
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [e["params"]["request"]["url"] for e in events if "request" in e["params"]]
    assert browser.current_url in urls
    assert not [url for url in urls if url.startswith(("http", "ws"))]

    temps = pd.read_csv(SENSORS).query("sensor == 'boiler'").temp.dropna()
    lines = drawn(browser, "main-chart")
    assert lines["reading"] == list(temps)
    expected = temps.ewm(alpha=0.1).mean()
    np.testing.assert_allclose(lines["about the last 10 readings"], expected, atol=0.01)
    assert texts(browser, ".panel strong") == [f"About the last {n} readings" for n in (2, 10, 50)]
    assert len(texts(browser, ".panel .js-line")) == 3
    start = drawn(browser, "start-chart")
    assert (start["corrected"][0], start["raw"][0]) == (58.4, 5.84)
    weights = drawn(browser, "weights-chart")
    assert weights["this average"][:3] == pytest.approx([0.1, 0.09, 0.081])
    assert weights["a moving window of 10"][:11] == [0.1] * 10 + [0]
    assert texts(browser, "#surprises td")[:3] == ["boiler", "2025-03-01 15:50:00", "72.9"]


def test_hover_zoom_and_clicks(browser, show):
    show(SENSORS, "--key", "sensor", "--value", "temp")
    spike = find(browser, "#main-chart .scatterlayer .trace:last-child .point")
    ActionChains(browser).move_to_element(spike).perform()
    hover = wait_for(browser, f"{MAIN}.querySelector('.hoverlayer').textContent")
    assert "2025-03-01 15:50:00" in hover
    assert "reading : 72.9" in hover

    drag = ActionChains(browser).click_and_hold().move_by_offset(50, 2).move_by_offset(50, 0)
    drag.release().perform()
    wait_for(browser, "/readings 1[89][0-9] to 2/.test(document.body.innerText)")

    find(browser, "#filter").send_keys("ROO")
    assert texts(browser, "#list span:first-child") == ["roof"]
    find(browser, "#list button").click()
    assert find(browser, "#name").text == "roof · temp"
    wait_for(browser, "document.body.innerText.includes('readings 1 to 285')")
    find(browser, "#weight-choices button").click()
    assert drawn(browser, "weights-chart")["this average"][:2] == [0.5, 0.25]

    find(browser, "#surprises td").click()
    assert find(browser, "#name").text == "boiler · temp"
    view = browser.execute_script(f"return {MAIN}.layout.xaxis.range")
    assert "2025-03-01 10" < view[0] < "2025-03-01 15:50" < view[1] < "2025-03-01 22"


def test_keys_names_and_rejects_stay_text(browser, show):
    keys = [
        "</script><script>document.title = 'ran'</script>",
        "<img src=x onerror=\"document.title = 'ran'\">",
        '<a href="#">$data</a> &amp; %{y}',
        "__proto__",
    ]
    key, value, alpha, cell = "<i>key</i>", "<b>x</b>", "<u>a</u>", "<h3>bad</h3>"
    rows = [(name, x, 0.5) for x in (1, 2, 9, cell) for name in keys]
    frame = pd.DataFrame(rows, columns=[key, value, alpha])
    show(frame, "--no-time", "--key", key, "--value", value, "--alpha-column", alpha, "--beta", "0")

    assert sorted(texts(browser, "#list span:first-child")) == sorted(keys)
    assert set(texts(browser, "#surprises td:first-child")) == set(keys)
    assert find(browser, "#key-name").text == key
    assert find(browser, "#name").text.endswith(f" · {value}")
    assert f"--alpha-column {alpha}" in texts(browser, ".panel code")
    assert [cell in raw for raw in texts(browser, "#rejects code")] == [True] * 4
    assert texts(browser, "img, a, b, i, u, h3") == []
    assert browser.title == "in.csv · ewabeam report"


def test_a_long_series_shows_its_spike_in_the_band(browser, show):
    x = np.random.default_rng(0).normal(0, 1, 200_000).round(2)
    x[123_456] = 50
    show(pd.DataFrame({"x": x}), "--no-time")
    assert max(drawn(browser, "main-chart")["readings, least to greatest"]) == 50
    assert browser.execute_script(f"return {MAIN}.layout.yaxis.range[1]") > 50
    assert texts(browser, "#surprises td")[:3] == ["x", "123457", "50"]


@pytest.mark.parametrize(
    ("readings", "flags"),
    [
        ([3], "--halflife 1h"),
        ([0, 0, 0], "--alpha 1e-300 --beta 0"),
        ([1.7e308, -1.7e308, 1.7e308, 5e-324], ""),
        ([1, None, 4, 2, 8], "--min-count 3 --start 0"),
        ([1, 2], "--min-count 9"),
    ],
)
def test_odd_series_draw_without_error(browser, show, readings, flags):
    times = pd.date_range("1969-12-31 23:59:59.5", periods=len(readings), freq="250ms")
    show(pd.DataFrame({"t": times, "x": readings}), *flags.split())
    expected = np.clip([x for x in readings if x is not None], -1e300, 1e300)
    assert drawn(browser, "main-chart")["reading"] == list(expected)
    assert not {"NaN", "undefined", "null"} & set(find(browser, "#report").text.split())
