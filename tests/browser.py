"""Chromium, as a reader of the nightly pages who has a keyboard."""

import contextlib
import functools
import os
import shutil
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import require, sh
from playwright.sync_api import sync_playwright

SIZES = {"desk": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 720}}

_FIRST_SCREEN = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), seen = [];
  while (texts.nextNode()) {
    const range = document.createRange();
    range.selectNode(texts.currentNode);
    const box = range.getBoundingClientRect(), parent = texts.currentNode.parentElement;
    if (parent.checkVisibility() && box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth)
      seen.push(texts.currentNode.data + (parent.matches("a, b, code") || texts.currentNode.nextSibling ? "" : " "));
  }
  return seen.join("").replace(/\\s+/g, " ");
}"""
_PASTE = """() => {
  const field = document.body.appendChild(document.createElement("textarea"));
  field.id = "pasted";
  field.focus();
}"""


@contextlib.contextmanager
def chromium():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(directory):
    """Yields its address, which is below the server's top."""
    handler = functools.partial(_QuietHandler, directory=directory.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{directory.name}/"
        finally:
            server.shutdown()


def first_screen(page):
    """The text that can be read whole, without scrolling or opening anything."""
    return page.evaluate(_FIRST_SCREEN)


def copy_by_keyboard(page, purpose, with_button=True):
    """Tabs to the command, opening what is folded on the way. Gives what can then be pasted."""
    for _ in range(100):
        page.keyboard.press("Tab")
        label, is_folded = page.evaluate(
            "[document.activeElement.ariaLabel, document.activeElement.matches('details:not([open]) > summary')]"
        )
        if is_folded:
            page.keyboard.press("Enter")
        if label == f"The command that {purpose}":
            for key in ("Tab", "Enter") if with_button else ("Control+C",):
                page.keyboard.press(key)
            page.evaluate(_PASTE)
            page.keyboard.press("Control+V")
            return page.input_value("#pasted")
    raise AssertionError(f"Tab does not reach the command that {purpose}")


def with_our_programs(env):
    return {**env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}


def pip_install(line, target):
    """Runs the line in a shell whose pip knows no other index."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_TARGET": str(target), "PIP_NO_CACHE_DIR": "1"}
    sh("sh", "-c", line, env=with_our_programs({**env, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}))
