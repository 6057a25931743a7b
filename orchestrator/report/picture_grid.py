"""Draw a gallery, a column wide."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

from orchestrator.report.parts import Gallery, batches
from orchestrator.report.style import FONT_SIZE, WIDTH, canvas, extent, wrapped

MARGIN, GAP = 0.08, 0.05
SHRINK = 0.7
"""Of the captions' letters."""


def picture_grid(gallery: Gallery) -> Axes:
    width = WIDTH - 2 * MARGIN
    side = (width - (gallery.across - 1) * GAP) / gallery.across
    lines, top = [], 0.0
    for pictures in batches(gallery.pictures, gallery.across):
        words = [
            "\n".join(wrapped(text, each.span * (side + GAP) / SHRINK) for text in (each.title, each.detail) if text)
            for each in pictures
        ]
        lines.append((top, pictures, words))
        top += side + SHRINK * max(extent(each)[1] for each in words) + 2 * GAP
    axes = canvas(gallery.title, (width, top), MARGIN, 0.02, MARGIN)
    for above, pictures, words in lines:
        for place, (picture, caption) in enumerate(zip(pictures, words, strict=True)):
            left = place * (side + GAP)
            if picture.png:
                image = Image.open(io.BytesIO(picture.png)).convert("RGB")
                wide, high = (side * each / max(image.size) for each in image.size)
                axes.imshow(np.asarray(image), extent=(left, left + wide, above + high, above), interpolation="none")
                axes.add_patch(Rectangle((left, above), wide, high, fill=False, lw=0.4, ec="#7b8594", clip_on=False))
            axes.text(left + side / 2, above + side + 0.03, caption, ha="center", va="top", size=SHRINK * FONT_SIZE)
    axes.set(xlim=(0, width), ylim=(top, 0))
    axes.set_axis_off()
    return axes
