"""Headless Chromium, for the tests of the report and for the README's picture."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars"
)


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def chromium(width=1400, height=1000, **environment):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*FLAGS.split(), f"--window-size={width},{height}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With the driver named, Selenium downloads nothing.
    service = webdriver.ChromeService(shutil.which("chromedriver"), env=os.environ | environment)
    return webdriver.Chrome(options, service)


def open_report(browser, path):
    browser.get(path.resolve().as_uri())
    wait_for(browser, "document.body.dataset.drawn")


def wait_for(browser, expression):
    def is_true(_):
        assert [e for e in browser.get_log("browser") if e["level"] == "SEVERE"] == []
        return browser.execute_script(f"return {expression}")

    return WebDriverWait(browser, 60, poll_frequency=0.05).until(is_true)
