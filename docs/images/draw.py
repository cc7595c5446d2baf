"""Draws the manual's pictures, by running the examples of the pages given, or of all that show one.

A page shows `images/NAME.png`, and one of its examples saves a figure as `NAME.png`.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

IMAGES = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def draw(page: Path) -> None:
    """Run a page's examples, and keep the pictures that it shows, with few colours so that they are small."""
    text = page.read_text()
    code = "\n".join(EXAMPLE.findall(text))
    names = [name for name in re.findall(r"\]\(images/(.+?)\)", text) if f'"{name}"' in code]
    if not names:
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(code, {"__name__": "__main__"})
        for name in names:
            with Image.open(name) as picture:
                few = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=1)
            few.save(IMAGES / name, optimize=True)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or sorted(IMAGES.parent.glob("*.md"))):
        draw(page)
