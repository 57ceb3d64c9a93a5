"""How timm and transformers bring an image to a model's size: a resize, and then the centre of it."""

from dataclasses import dataclass
from typing import Literal

from PIL import Image

from auditor.models.resampling import Size

Rule = Literal["shorter edge", "cover", "contain", "squash", "square", "unscaled"]


@dataclass(frozen=True)
class Framing:
    rule: Rule  # how the image is fitted to the zoomed size
    zoom: tuple[float, float] = (1.0, 1.0)  # the size that it is resized to, over the size that is kept
    resample: int = Image.Resampling.BICUBIC.value
    rounds_to_even: bool = False  # torchvision's crop does so with an odd margin, where transformers rounds down
    fill: tuple[int, ...] = (0,)
    multiple: int = 1  # the resized sides are rounded up to this

    def __call__(self, image: Image.Image, size: Size) -> Image.Image:
        if self.rule == "square":
            height, width = (int(min(image.size) / zoom) for zoom in self.zoom)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            return image.crop((left, top, left + width, top + height)).resize(size[::-1], self.resample)
        height, width = (max(side + -side % self.multiple, 1) for side in self._resized(image, size))
        top, rows, above = self._window(height, size[0])
        left, columns, before = self._window(width, size[1])
        # Only the part that is kept is resized, since a long thin image would otherwise grow without bound.
        across, down = image.width / width, image.height / height
        right, bottom = min((left + columns) * across, image.width), min((top + rows) * down, image.height)
        kept = image.resize((columns, rows), self.resample, (left * across, top * down, right, bottom))
        canvas = Image.new(image.mode, size[::-1], (self.fill * 3)[: len(image.getbands())])
        canvas.paste(kept, (before, above))
        return canvas

    def _resized(self, image: Image.Image, size: Size) -> Size:
        height, width = round(size[0] * self.zoom[0]), round(size[1] * self.zoom[1])
        if self.rule == "squash":
            return height, width
        if self.rule == "unscaled":
            return image.height, image.width
        if self.rule == "shorter edge":
            return int(height * image.height / min(image.size)), int(height * image.width / min(image.size))
        ratio = (min if self.rule == "cover" else max)(image.height / height, image.width / width)
        return round(image.height / ratio), round(image.width / ratio)

    def _window(self, side: int, wanted: int) -> tuple[int, int, int]:
        """Where the kept part starts, its length, and the padding before it."""
        if side < wanted:
            return 0, side, (wanted - side) // 2
        return round((side - wanted) / 2) if self.rounds_to_even else (side - wanted) // 2, wanted, 0
