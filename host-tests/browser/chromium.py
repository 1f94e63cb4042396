"""Starts the Chromium that is on PATH."""

import shutil

from playwright.sync_api import Browser, Playwright


def launch(playwright: Playwright) -> Browser:
    path = shutil.which("chromium")
    if path is None:
        raise RuntimeError("there is no chromium on PATH")
    flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
    return playwright.chromium.launch(executable_path=path, args=flags)
