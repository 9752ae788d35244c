"""The report as a person sees it, in headless Chromium and Firefox."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from browser import chromium, firefox, is_installed, open_report, prefer_colors, resize, wait_for
from ewabeam_jobs.cli import main

SENSORS = Path(__file__).parents[2] / "samples/sensors.csv"
MAIN = "document.getElementById('main-chart')"
RING = "#main-chart .scatterlayer .trace:last-child .point"
LONG_NAME = "plant/north/line_07/extruder/barrel/temperature/"
SPIKES = {20 + 12 * n: 830.0 - 5 * n for n in range(8)}


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    if not is_installed(name := request.param.__name__):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{name} is not installed: run .ci/install-servers")
    # Far from UTC, so that a time shown in the viewer's own zone would be noticed.
    with request.param(TZ="Pacific/Auckland") as browser:
        yield browser


def plant():
    """Series with each trait that a page could get wrong."""
    rng = np.random.default_rng(0)

    def series(key, length, pace="1min", outage_at=None):
        times = pd.Series(pd.date_range("2025-03-01", periods=length, freq=pace))
        times[outage_at or length :] += pd.Timedelta("76h") - pd.Timedelta(pace)
        return pd.DataFrame({"t": times, "k": key, "x": rng.normal(770, 1, length).round(2)})

    spiky, fast = series("spiky", 2000), series("fast", 100, "10ms")
    band = series("band", 30_000, "10s", outage_at=20_003)
    spiky.loc[list(SPIKES), "x"] = list(SPIKES.values())
    band.loc[12_345, "x"] = 790.25
    # Less surprising than noise, so that it ranks below the thirty that get finer pictures.
    fast["x"] = np.resize([771.89, 768.11], 100)
    flat = [series(f"flat {n}", 300).assign(x=20 + 0.1 * (np.arange(300) == 99)) for n in range(12)]
    others = [series(f"{LONG_NAME}{n}", 100) for n in range(32)]
    dead, broken = series("dead", 7).assign(x=np.nan), series("broken", 200, outage_at=100)
    return pd.concat([spiky, fast, band, dead, broken, *flat, *others])


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    plant().to_parquet(folder / "plant.parquet", index=False)
    for name, source, key, value in [
        ("sample", SENSORS, "sensor", "temp"),
        ("plant", folder / "plant.parquet", "k", "x"),
    ]:
        flags = ["--key", key, "--value", value, "-o", folder / f"{name}.html"]
        assert main(["report", source, *flags]) == 0
    return folder


@pytest.fixture
def visit(browser, pages):
    """Shows a series, chosen by its name and Enter. A page that is open is not loaded again."""

    def run(page, series):
        if not browser.current_url.endswith(f"/{page}.html"):
            open_report(browser, pages / f"{page}.html")
        find(browser, "#filter").send_keys(Keys.ESCAPE, series, Keys.ENTER, Keys.ESCAPE)
        assert find(browser, "#name").text.startswith(f"{series} · ")

    yield run
    wait_for(browser, "true")  # with no error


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


def type_keys(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def readout(browser):
    return " ".join(find(browser, "#readout").text.split())


def expect_readout(browser, element, pattern, right=0):
    """Points at the element, waits until the readout has the pattern, and returns its groups."""
    browser.execute_script("scrollTo(0, 0)")

    def found(_):
        # Again each time, because Firefox aims by the old place until it has painted a scroll.
        ActionChains(browser, duration=0).move_to_element_with_offset(element, right, 0).perform()
        return re.search(pattern, readout(browser))

    return WebDriverWait(browser, 60, poll_frequency=0.05).until(found, pattern).groups()


def wait_for_readings(browser, pattern):
    wait_for(browser, f"/readings {pattern};/.test(document.body.innerText)")


def test_every_picture_is_drawn_with_no_request(browser, pages):
    open_report(browser, pages / "sample.html")
    if browser.name == "chrome":  # Firefox keeps no such log
        events = [json.loads(line["message"])["message"] for line in browser.get_log("performance")]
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


def test_hover_zoom_and_clicks(browser, visit):
    visit("sample", "boiler")
    expect_readout(browser, find(browser, RING), "2025-03-01 15:50:00 reading 72.9 ")
    drag = ActionChains(browser).click_and_hold().move_by_offset(50, 2).move_by_offset(50, 0)
    drag.release().perform()
    wait_for_readings(browser, "1[89][0-9] to 2[0-9]+")
    ActionChains(browser).double_click().perform()
    wait_for_readings(browser, "1 to 285")

    find(browser, "#legend button").click()
    assert "reading" not in drawn(browser, "main-chart")
    type_keys(browser, Keys.ENTER)
    assert "reading" in drawn(browser, "main-chart")
    find(browser, "#weight-choices button").click()
    assert drawn(browser, "weights-chart")["this average"][:2] == [0.5, 0.25]


def test_a_chosen_surprise_is_marked_until_escape(browser, visit):
    visit("sample", "roof")
    find(browser, "#all-surprises").click()
    find(browser, "#surprises tbody tr:nth-child(5) td").click()
    name, time, reading, *_ = texts(browser, "#surprises [aria-current=true] td")
    assert (name, time, reading) == ("boiler", "2025-03-01 19:40:00", "58.4")
    assert find(browser, "#name").text == "boiler · temp"
    assert texts(browser, "#main-chart .annotation") == [reading]
    expect_readout(browser, find(browser, RING), f"{time} reading {reading} ")
    type_keys(browser, Keys.ESCAPE)
    wait_for_readings(browser, "1 to 285")
    assert texts(browser, "#main-chart .annotation, [aria-current=true]") == []


def test_enter_in_the_filter_shows_a_series_and_its_surprises(browser, visit):
    visit("sample", "boiler")
    find(browser, "#filter").send_keys("ROO", Keys.ENTER)
    assert texts(browser, "#list .name") == ["roof"]
    temps = pd.read_csv(SENSORS).query("sensor == 'roof'").temp.dropna()
    assert drawn(browser, "main-chart")["reading"] == list(temps)
    assert texts(browser, "#surprises .name") == ["roof"] * 10


def test_the_best_decay_is_a_flag_and_the_legend_names_each(browser, visit):
    visit("sample", "boiler")  # whose own best is another
    temps = pd.read_csv(SENSORS).dropna(subset="temp").groupby("sensor").temp

    def squares(beta):
        return sum(((x - x.ewm(alpha=1 - beta).mean().shift()) ** 2).sum() for _, x in temps)

    assert find(browser, "#best-flag").text == f"--beta {min((0.5, 0.9, 0.98), key=squares)}"
    assert texts(browser, "#legend .swatch.line + span") == ["β 0.5", "β 0.9", "β 0.98"]


def test_the_keyboard_chooses_reads_and_zooms(browser, visit):
    visit("sample", "boiler")
    type_keys(browser, Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert find(browser, "#name").text == "cellar · temp"
    type_keys(browser, Keys.TAB * (len(texts(browser, "#legend button")) + 1), Keys.RIGHT)
    assert readout(browser).startswith("2025-03-01 00:00:00 reading 7.8 β 0.5 7.8 ")
    type_keys(browser, Keys.RIGHT, "+")
    wait_for_readings(browser, "1 to 14[0-9]")
    assert readout(browser).startswith("2025-03-01 00:05:00 ")
    type_keys(browser, Keys.END)
    wait_for_readings(browser, "14[0-9] to 28[0-9]")
    assert readout(browser).startswith("2025-03-01 23:55:00 ")
    type_keys(browser, Keys.ESCAPE)
    wait_for_readings(browser, "1 to 28[0-9]")
    assert readout(browser) == ""


def test_charts_follow_a_switch_to_dark_and_back(browser, visit):
    visit("sample", "boiler")
    papers = "[...document.querySelectorAll('.chart .main-svg:first-child')]"
    for scheme, color in [("dark", "rgb(26, 32, 42)"), ("light", "rgb(255, 255, 255)")]:
        prefer_colors(browser, scheme)
        wait_for(browser, f"{papers}.filter((e) => e.style.background === '{color}').length === 6")


def test_spikes_lead_the_table_ahead_of_noise_and_flickers(browser, visit):
    visit("plant", "spiky")
    find(browser, "#all-surprises").click()
    values = [float(text) for text in texts(browser, "#surprises td:nth-child(3)")]
    assert set(values[:9]) == {*SPIKES.values(), 790.25}
    assert find(browser, "#surprises-note").text.startswith("The 10 largest of all series")
    assert drawn(browser, "main-chart")["surprise"] == list(SPIKES.values())


def test_pointing_gives_the_files_own_reading_and_time(browser, visit):
    visit("plant", "fast")
    dot = browser.find_elements(By.CSS_SELECTOR, "#main-chart .point")[42]
    expect_readout(browser, dot, "2025-03-01 00:00:00.42 reading 771.89 ")

    visit("plant", "band")
    ring = find(browser, RING)
    expect_readout(browser, ring, "2025-03-02 10:17:30 reading 790.25 ", 3)
    pattern = r"after (.+) up to (.+) greatest (\S+) least (\S+) "
    start, end, high, low = expect_readout(browser, ring, pattern, 40)
    stretch = plant().query(f"k == 'band' and '{start}' < t <= '{end}'").x
    assert (float(low), float(high)) == (stretch.min(), stretch.max())


def test_a_series_with_no_readings_is_listed_as_such(browser, visit):
    visit("plant", "dead")
    assert texts(browser, "#list [aria-pressed=true] > span") == ["dead", "all missing"]
    assert "49 series (1 all missing)" in find(browser, "#totals").text
    assert find(browser, "#facts").text == "0 readings, 7 missing"
    assert not find(browser, "#main-chart").is_displayed()


@pytest.mark.parametrize(("series", "lines"), [("broken", 4), ("band", 5)])
def test_an_outage_breaks_every_line(browser, visit, series, lines):
    visit("plant", series)
    assert len(texts(browser, "#main-chart .js-line")) == 2 * lines
    assert texts(browser, "#main-chart .shape-label-text") == ["no readingsfor 76 hours"]
    expect_readout(browser, find(browser, "#plot"), "no readings for 76 hours", 100)


def test_a_phone_shows_whole_words_and_names(browser, visit, request):
    request.addfinalizer(lambda: resize(browser))
    resize(browser, 390, 800)
    visit("plant", f"{LONG_NAME}31")
    wait_for(browser, "document.documentElement.scrollWidth <= 390")
    split_or_cut = """
      const range = document.createRange();
      const isSplit = (node) => (range.selectNode(node), range.getClientRects().length > 1);
      const all = (selector) => [...document.querySelectorAll(selector)];
      const words = all('.name').flatMap((e) => [...e.childNodes]).filter((n) => n.length);
      const split = words.filter((word) => !word.data.includes(' ') && isSplit(word));
      const cut = all('#list .name, .scroll').filter((e) => e.scrollWidth > e.clientWidth);
      return [...split, ...cut].map((node) => node.textContent)"""
    assert browser.execute_script(split_or_cut) == []


def test_a_swipe_over_the_chart_scrolls_the_page(browser, visit, request):
    if browser.name == "firefox":
        pytest.skip("the touches of Firefox's driver never scroll a page")
    request.addfinalizer(lambda: resize(browser))
    resize(browser, 390, 800)
    visit("plant", "spiky")
    top = browser.execute_script(f"{MAIN}.scrollIntoView(); return scrollY")
    swipe = ActionBuilder(browser, mouse=PointerInput("touch", "finger"), duration=20)
    swipe.pointer_action.move_to_location(250, 250).pointer_down()
    for y in range(230, 40, -30):
        swipe.pointer_action.move_to_location(200 + y // 5, y)
    swipe.pointer_action.pointer_up()
    swipe.perform()
    wait_for(browser, f"scrollY > {top}")
    assert find(browser, "#zoom-out").get_attribute("aria-disabled") == "true"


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

    assert sorted(texts(browser, "#list .name")) == sorted(keys)
    assert set(texts(browser, "#surprises td:first-child")) == set(keys)
    assert find(browser, "#key-name").text == key
    assert find(browser, "#name").text.endswith(f" · {value}")
    assert f"--alpha-column {alpha}" in texts(browser, ".panel code")
    assert [cell in raw for raw in texts(browser, "#rejects code")] == [True] * 4
    assert texts(browser, "img, a, b, i, u, h3") == []
    assert browser.title == "in.csv · ewabeam report"


def test_rules_are_drawn_with_the_events_of_a_batch_job(browser, show, tmp_path):
    frame = pd.read_csv(SENSORS).rename(columns={"temp": "<i>t</i>"})
    is_out = (frame.sensor == "boiler") & frame.ts.between("2025-03-01T05", "2025-03-01T08")
    frame = frame[~is_out & ((frame.sensor != "roof") | (frame.ts < "2025-03-01T20"))]
    flags = "--key sensor --value <i>t</i> --stats ewa,zscore --silent 1h"
    flags = f"{flags} --alert <i>t</i>_ewa=:62 --alert <i>t</i>_zscore=-3:3".split()
    show(frame, *flags)
    assert main(["batch", tmp_path / "in.csv", "-o", tmp_path / "out", *flags]) == 0
    events = pd.DataFrame(map(json.loads, (tmp_path / "out.events.jsonl").read_text().splitlines()))
    events["time"] = events.time.str.replace("T", " ").str[:-1]
    events["key"] = events.key.str["sensor"]
    assert set(events.event) == {"raised", "cleared", "silent", "resumed"}
    assert find(browser, "#totals").text.endswith(f" {len(events)} events")

    def spans():
        paths = browser.execute_script(f"return {MAIN}.layout.shapes.map((s) => s.path ?? '')")
        return dict(re.findall(r"M([^,]+),0L.*?L([^,]+),1", "".join(paths).replace("_", " ")))

    for key in ("roof", "cellar", "boiler"):
        find(browser, "#filter").send_keys(Keys.ESCAPE, key, Keys.ENTER)
        own = events[events.key == key].astype(object).fillna("")
        cells = np.reshape(texts(browser, "#events td"), (-1, 4)).tolist()
        listed = [[*words, value and float(value)] for *words, value in cells]
        assert listed == own[["event", "time", "column", "value"]].values.tolist()
        assert texts(browser, "#list span + span") == [str(len(own))]
        assert set(spans()) == set(own[own.event.isin(["raised", "silent"])].time)

    assert spans()["2025-03-01 05:55:00"] == "2025-03-01 08:00:00"
    raised = own[own.event == "raised"].groupby("column").value
    # Firefox's driver may change a number's last digit.
    raised = {column: pytest.approx(list(values), rel=1e-14) for column, values in raised}
    lines = drawn(browser, "main-chart")
    assert (lines["limit"], lines["raised"]) == ([62, 62], raised["<i>t</i>_ewa"])
    below = "document.querySelector('#stat-charts .chart').data"
    stat, *more = wait_for(browser, f"{below}[0].y.includes(null) && {below}.map((t) => t.y)")
    assert more[:3] == [[-3, -3], [3, 3], raised["<i>t</i>_zscore"]]
    scores = pd.read_parquet(tmp_path / "out").query("sensor == 'boiler'")["<i>t</i>_zscore"]
    np.testing.assert_allclose([y for y in stat if y is not None], scores.dropna(), rtol=1e-3)
    assert texts(browser, "i") == []

    find(browser, "#events tbody tr:nth-child(3) button").send_keys(Keys.ENTER)
    kind, time, column, value = cells[2]
    wait_for(browser, "!document.getElementById('readout').hidden")
    assert readout(browser) == f"{time} {column} {kind} at {value}"
    assert find(browser, "#zoom-out").get_attribute("aria-disabled") == "false"


def test_a_restless_rule_says_where_it_is_cut_and_hides_no_other(browser, show):
    flags = ["--no-time", "--alert", "x=:0", "--alert", "x_count=:2900"]
    show(pd.DataFrame({"x": np.resize([1, -1], 3000)}), *flags)
    assert "has 3,001, of which" in find(browser, "#events-note").text
    assert texts(browser, "#events tbody tr:last-child td") == ["raised", "2901", "x_count", "2901"]
    assert texts(browser, "#main-chart .shape-label-text") == ["more events, not drawn"]


def test_an_angle_misses_the_short_way_round_and_its_line_breaks_at_north(browser, show):
    show(pd.DataFrame({"x": [350, 355, 10, 15]}), "--no-time", "--angle", "x", "--beta", "0")
    assert texts(browser, "#surprises td")[2:5] == ["10", "355", "1.8×"]
    assert drawn(browser, "main-chart")["the last reading"] == [350, 355, None, 10, 15]
    assert not find(browser, "#weights").is_displayed()


def test_a_long_series_shows_its_spike_in_the_band(browser, show):
    x = np.random.default_rng(0).normal(0, 1, 200_000).round(2)
    x[123_456] = 50
    show(pd.DataFrame({"x": x}), "--no-time")
    assert 50 in drawn(browser, "main-chart")["readings, least to greatest"]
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
