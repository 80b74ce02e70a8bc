"""Images inside a page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LARGEST_EXACT_SIDE, LARGEST_SIDE = 96, 224


@dataclass(frozen=True, eq=False)
class Picture:
    """`pixels` is uint8, [height, width, 1 or 3]. The name is shown in small type, below the caption."""

    pixels: np.ndarray
    name: str = ""
    caption: str = ""

    def url(self) -> str:
        """A small picture keeps every pixel. A larger one is a JPEG, or a page of them would take many megabytes."""
        from PIL import Image

        image, file = Image.fromarray(self.pixels[:, :, 0] if self.pixels.shape[2] == 1 else self.pixels), io.BytesIO()
        kind = "png" if max(image.size) <= LARGEST_EXACT_SIDE else "jpeg"
        image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        image.save(file, kind, quality=88)
        return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: Sequence[Picture]
