"""Opens a page in Chromium at a laptop's width, and prints what it finds as JSON.

It is a script, so that it can run, with its server, where there is no network.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

from helpers import wait_until
from playwright.sync_api import sync_playwright

PLAY = """async media => {
    media.muted = true;
    await media.play();
    await new Promise(resolve => media.addEventListener("timeupdate", resolve));
    media.pause();
    return [media.localName, media.duration, media.videoWidth];
}"""
TOO_WIDE = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText)"


def report(page, file):
    page.goto(Path(file).absolute().as_uri())
    page.eval_on_selector_all("details", "all => all.forEach(e => e.open = true)")
    return {
        "too_wide": page.eval_on_selector_all("html, table", TOO_WIDE),
        "images": page.eval_on_selector_all("img", "all => all.map(e => e.naturalWidth)"),
        "played": [media.evaluate(PLAY) for media in page.locator("audio, video").all()],
        "overview": page.locator("table.overview").inner_text(),
    }


def comparison(page, url):
    def is_up():
        with suppress(OSError):
            return urllib.request.urlopen("http://127.0.0.1:5000/health")

    server = subprocess.Popen(
        ["mlflow", "ui", "--workers", "1"],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )
    try:
        wait_until(is_up, 120)
        page.set_viewport_size({"width": 3_000, "height": 1_000})  # it draws only what is in view
        page.goto(url)
        page.get_by_text("linear_both").first.wait_for()
        page.locator(".ag-header-select-all input:visible").first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        page.get_by_text("accuracy", exact=True).last.wait_for()
        return {"text": page.locator("body").inner_text()}
    finally:
        os.killpg(server.pid, signal.SIGKILL)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        found = {"report": report, "comparison": comparison}[sys.argv[1]](page, sys.argv[2])
        print(f"\n{json.dumps(found)}")
