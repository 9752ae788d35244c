"""Headless Chromium and Firefox, for the tests of the report and for the README's picture."""

import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars"
)
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
GECKODRIVER = _CACHE / "ewabeam/servers/geckodriver/env/bin/geckodriver"
# Runs before the page's own script.
_KEEP_ERRORS = """() => {
  window.errors = [];
  for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
    addEventListener(kind, (e) => errors.push(String(e.message ?? e.reason ?? e.blockedURI)));
  }
}"""


def is_installed(name):
    programs = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", GECKODRIVER)}
    return all(map(shutil.which, programs[name]))


def chromium(**environment):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in CHROMIUM_FLAGS.split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    # With the driver named, Selenium downloads nothing.
    service = webdriver.ChromeService(shutil.which("chromedriver"), env=os.environ | environment)
    return _started(webdriver.Chrome, options, service)


def firefox(**environment):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.add_argument("--headless")
    service = webdriver.FirefoxService(
        str(GECKODRIVER),
        service_args=["--allow-system-access"],  # to switch the browser's own colours
        env=os.environ | environment,
    )
    return _started(webdriver.Firefox, options, service)


def _started(driver, options, service):
    options.enable_bidi = True
    browser = driver(options, service)
    browser.script.pin(_KEEP_ERRORS)
    resize(browser)
    return browser


def resize(browser, width=1400, height=1200):
    size = {"width": width, "height": height}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=size)


def prefer_colors(browser, scheme):
    if browser.name == "firefox":
        with browser.context(browser.CONTEXT_CHROME):
            script = "Services.prefs.setIntPref('ui.systemUsesDarkTheme', arguments[0])"
            browser.execute_script(script, int(scheme == "dark"))
    else:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def open_report(browser, path):
    browser.get(path.resolve().as_uri())
    wait_for(browser, "document.body.dataset.drawn")


def wait_for(browser, expression):
    def is_true(_):
        assert (errors := browser.execute_script("return window.errors")) == [], errors
        return browser.execute_script(f"return {expression}")

    return WebDriverWait(browser, 60, poll_frequency=0.05).until(is_true, expression)
