"""The book's sliders: images rendered in advance, so that they need no kernel and no network."""

import base64
import html
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

PALETTE_SIZE = 128  # quantising the colours makes the page a third of the size
INPUT_SCRIPT = """
const [text, picture] = JSON.parse(this.dataset.frames)[this.value], box = this.closest('div');
box.querySelector('img').src = picture;
box.querySelector('output').value = this.ariaValueText = text;
"""


@dataclass(frozen=True)
class Slider:
    """A range input in HTML and in JupyterLab, and the frame at index ``start`` in print."""

    label: str
    alt: str
    frames: list[tuple[str, str]]  # each formatted value, with its PNG in base 64
    start: int

    def _repr_html_(self) -> str:
        frames = [(text, f"data:image/png;base64,{png}") for text, png in self.frames]
        text, image_uri = map(html.escape, frames[self.start])
        return (
            f'<div class="slider"><img src="{image_uri}" alt="{html.escape(self.alt)}">'
            '<label style="display: flex; gap: 1em; align-items: center; max-width: 36em">'
            f'{html.escape(self.label)} <input type="range" style="flex: 1; min-width: 0" '
            f'min="0" max="{len(frames) - 1}" value="{self.start}" autocomplete="off" '
            f'aria-valuetext="{text}" data-frames="{html.escape(json.dumps(frames))}" '
            f'oninput="{INPUT_SCRIPT}">'
            f'<output style="min-width: 4.5em">{text}</output></label></div>'
        )

    def _repr_png_(self) -> bytes:
        _, png = self.frames[self.start]
        return base64.b64decode(png)

    def __repr__(self) -> str:
        return f"A slider for {self.label}: {self.alt}"


def slider(
    draw: Callable[[Any], object], values: Sequence[float], label: str, alt: str, start: int = 0
) -> Slider:
    """Call ``draw`` for each value, and return a slider that selects among the figures.

    ``draw`` creates a pyplot figure. It should fix its axis limits, and put the value in a title
    for the printed book. ``label`` names the value, and ``alt`` is the image's alternative text.
    ``start`` is the index of the value that is shown first, and in print.
    """
    frames = []
    for value in values:
        draw(value)
        rounded = float(f"{value:.3g}")  # so that 1000 is not written as 1e+03
        frames.append((f"{rounded:g}", _encode_and_close(plt.gcf())))
    return Slider(label, alt, frames, start % len(frames))


def _encode_and_close(figure: Figure) -> str:
    """Close ``figure``, and return it as a colour-quantised PNG in base 64."""
    full_png, quantised_png = io.BytesIO(), io.BytesIO()
    figure.savefig(full_png, format="png")
    plt.close(figure)
    image = Image.open(full_png).convert("RGB")
    image.quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE).save(quantised_png, "png")
    return base64.b64encode(quantised_png.getvalue()).decode()
