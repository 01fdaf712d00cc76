"""The one limit on the size of an image, which is checked before any pixel is decoded."""

import argparse
from dataclasses import dataclass

MAX_PIXELS = 1_000_000_000


def pixel_count(text: str) -> int:
    if not 1 <= (limit := float(text)) < 1e18:
        raise ValueError(text)
    return int(limit)


def add_pixel_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-pixels",
        type=pixel_count,
        default=MAX_PIXELS,
        metavar="COUNT",
        help="refuse an image whose frames have more in all; %(default)s by default",
    )


@dataclass
class PixelCount:
    """Adds up the frames of one file."""

    limit: int
    subject: str = "it has"
    total: int = 0

    def add(self, pixels: int, bands: int = 1) -> None:
        """Four bands are one pixel, so that a claim of very many bands is refused too."""
        self.total += pixels * -(-bands // 4)
        if self.total > self.limit:
            raise self.refusal()

    def refusal(self) -> ValueError:
        return ValueError(
            f"{self.subject} more than {self.limit:,} pixels; raise the limit with --max-pixels"
        )
