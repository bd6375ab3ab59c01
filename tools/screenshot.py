"""Retakes the picture of the inspector in the docs: python tools/screenshot.py (needs Chromium and Pillow)."""

import io
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import planish

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))


def main() -> None:
    from support.browser import Browser

    program = planish.compile("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    profile = program.profile({name: np.ones((1, 128), np.int64) for name in program.inputs})
    browser = Browser(shutil.which("chromium"), 1280, 720)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "profile.html")
        page.write_text(profile.to_html(), "utf-8")
        browser.open(page)
        browser.press("/", *"layer.0/attention/self/Softmax launched", "Enter")
        browser.click("#details button.launch")
        browser.click("#search")
        browser.evaluate("search.value = ''; search.blur(); tree.layOut(); tree.draw()")
        picture = Image.open(io.BytesIO(browser.screenshot())).convert("RGB")
    browser.close()
    picture.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        ROOT / "docs/images/inspector.png", optimize=True
    )


if __name__ == "__main__":
    main()
