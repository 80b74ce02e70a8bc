"""What a page looks like in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# The report runs no script, so a second page loads it in a frame of the wanted width and looks at it.
INSPECTOR = """<meta charset="utf-8"><body><script>
function inspect(frame) {
  const page = frame.contentDocument;
  page.querySelectorAll("details").forEach(part => part.open = true);
  const all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
    chart_text: all("svg text").map(node => node.textContent),
    chart_widths: all("svg").map(node => node.getBoundingClientRect().width),
    foreign: all("script, b, link, img, iframe").length,
  });
}</script><iframe style="width: %dpx; height: 800px; border: 0" onload="inspect(this)" srcdoc="%s"></iframe>"""


def in_browser(content, width, folder):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    inspector = folder / "inspector.html"
    inspector.write_text(INSPECTOR % (width, html.escape(content.decode())), encoding="utf-8")
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [
        chromium,
        "--headless",
        *quiet,
        *as_root,
        f"--user-data-dir={folder / 'user'}",
        "--dump-dom",
        inspector.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
