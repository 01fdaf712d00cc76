"""Runs plans on PIL images. One that is no single array is read in parts of a few megabytes."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilefold import _core
from tilefold import _pillow_memory as memory
from tilefold._pillow_memory import Pixels, Range

Convert = Callable[[Any], Any]

# This much stays in the last cache, and is usually many windows high.
_PART_BYTES = 6 << 20
# Bands overlap by a window, which is up to 6 rows of the result. Lower bands repeat too much work.
_FEWEST_BAND_ROWS = 12
# Without bands, Pillow has to premultiply the colours, which costs more than that repetition.
_FEWEST_BAND_ROWS_WITH_ALPHA = 3

_RGB_MODES = ("RGB", "RGBA", "RGBX")  # The first three bytes of a pixel are RGB.
_TIFF_BITS, _TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


def is_image(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def load(subject: str, image: Any, takes_16_bits: bool = False) -> None:
    """Decodes the image, which may change its mode, and checks the depth of its pixels."""
    image.load()
    if image.mode[0] in "IF" and not (takes_16_bits and _has_16_bits(image)):
        raise TypeError(
            f"{subject}: takes 8-bit pixels, and the mode is {image.mode}; convert('L') cuts them "
            "to that, and interpolate(np.asarray(image, np.float32), ...) keeps their depth"
        )


def _has_16_bits(image: Any) -> bool:
    # Pillow gives a deep PGM file the mode of 32-bit integers.
    return bool(image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"))


def _conversion_to_rgb(image: Any) -> Convert | None:
    """What turns the image, or a part of it, into one whose pixels start with RGB."""
    if image.mode in _RGB_MODES:
        return None
    if not _has_16_bits(image):
        return lambda part: part.convert("RGB")
    # Pillow leaves a deep TIFF's samples as they are stored.
    tags = getattr(image, "tag_v2", {})
    white = 2 ** tags.get(_TIFF_BITS, (16,))[0] - 1
    is_negative = tags.get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO

    def scale(part: Any) -> Any:
        levels = np.rint(np.asarray(part) * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
        return sys.modules["PIL.Image"].fromarray(~levels if is_negative else levels).convert("RGB")

    return scale


def rgb_pixels(image: Any) -> Pixels | None:
    """The whole image as RGB; None if it is to be read in parts."""
    if convert := _conversion_to_rgb(image):
        if image.height * image.width > _PART_BYTES:
            return None
        image = convert(image)
    pixels = memory.shared_pixels(image)
    return None if pixels is None else pixels[:3]


def preprocess_in_parts(plan: _core.Plan, image: Any, out: Any) -> None:
    convert = _conversion_to_rgb(image)
    options, size = plan.operator.arguments, tuple(plan.facts["resized"])
    if not options["patches"] and _run_in_bands(plan, image, convert, out):
        return
    resized = memory.empty_pixels(3, *size)
    _resize_in_two_passes(plan, image, convert, resized)
    # The later steps follow a resize that changes nothing.
    options |= dict.fromkeys(("shorter_side", "longer_side", "area", "region", "box"))
    if options["pad"] is None or options["size"] is None:
        options["size"] = size
    rest = _core.operator("preprocess", **options)
    _core.Plan(rest, resized.shape, plan.problem["dtype"]).run(resized, out)


def resize(plan: _core.Plan, image: Any, pixels: Pixels | None) -> Any:
    """The new image. `pixels` are the image's own, if they are one array."""
    shape = _, height, width = plan.output_shape
    result = memory.new_image(image, height, width)
    shared = memory.shared_pixels(result)
    out = memory.empty_pixels(*shape) if shared is None else shared
    _core.advise_huge_pages(out)
    if pixels is not None:
        plan.run(pixels, out)
    elif not _run_in_bands(plan, image, None, out):
        _resize_steeply(plan, image, out)
    if shared is None:
        result.im.paste(memory.borrowing(out).im, (0, 0, width, height))
    return result


def _resize_steeply(plan: _core.Plan, image: Any, out: Pixels) -> None:
    options, (_, size) = plan.operator.arguments, _region_of(plan)
    whole = 0, 0, *size[::-1]
    is_untouched = out.shape[1:] == size and (options["box"] or whole) == whole
    if not options["alpha"] or options["mode"] == "nearest" or is_untouched:
        _resize_in_two_passes(plan, image, None, out)
        return
    # The colours stay premultiplied between the passes.
    mode = image.mode.replace("A", "a")
    resized = memory.empty_pixels(*out.shape)
    _resize_in_two_passes(plan, image, lambda part: part.convert(mode), resized)
    out[...] = memory.read(memory.borrowing(resized, mode).convert(image.mode))


def _region_of(plan: _core.Plan) -> tuple[Range, Range]:
    """Its (top, left), and its (height, width)."""
    region = plan.operator.arguments["region"] or (0, 0, *plan.input_shape[1:])
    top, left, height, width = map(int, region)
    return (top, left), (height, width)


def _read(image: Any, convert: Convert | None, rows: Range, columns: Range) -> Pixels:
    if convert is None:
        return memory.read(image, rows, columns)
    return memory.read(convert(image.crop((columns[0], rows[0], columns[1], rows[1]))))


def _cut(whole: Range, longest: int) -> Iterator[Range]:
    step = max(longest, 1)
    return ((begin, min(begin + step, whole[1])) for begin in range(*whole, step))


def _shifted(part: Range, offset: int) -> Range:
    return part[0] + offset, part[1] + offset


def _length(part: Range) -> int:
    return part[1] - part[0]


def _run_in_bands(plan: _core.Plan, image: Any, convert: Convert | None, out: Any) -> bool:
    """Computes bands of the result's rows. False, with nothing done, if they read too much."""
    dtype, (channels, height, width) = plan.problem["dtype"], plan.output_shape

    def plan_for(rows: Range) -> _core.Plan:
        return _core.Plan(plan.operator, plan.input_shape, dtype, output_region=(rows, (0, width)))

    source_bytes = math.prod(plan_for((0, height)).input_shape[1:]) * (1 if channels == 1 else 4)
    step = height
    if source_bytes > _PART_BYTES:
        step = math.ceil(plan.facts["computed"][0] / math.ceil(source_bytes / _PART_BYTES))
        has_alpha = plan.operator.arguments.get("alpha")
        if step < (_FEWEST_BAND_ROWS_WITH_ALPHA if has_alpha else _FEWEST_BAND_ROWS):
            return False
    for rows in _cut((0, height), step):
        band = plan_for(rows)
        band.run(_read(image, convert, *band.input_region)[:channels], out[:, slice(*rows)])
    return True


def _resize_in_two_passes(
    plan: _core.Plan, image: Any, convert: Convert | None, out: Pixels
) -> None:
    """Resizes one axis and then the other, for a result whose few rows each read much of the image.

    The libraries round to 8 bits between the axes too, so the pixels are the same. If the width
    goes first, strips of rows are narrowed into `between`, whose height is then resized. `between`
    has only as many of the result's columns at a time as fit in a part.
    """
    options, channels = plan.operator.arguments, len(out)
    same = {name: options[name] for name in ("mode", "like", "antialias")}
    height_first = plan.facts["passes"].startswith("height")

    def ordered(first: Any, second: Any) -> tuple[Any, Any]:
        """From (height, width) to the order of the passes, which the pairs below have, or back."""
        return (first, second) if height_first else (second, first)

    corner, size = _region_of(plan)
    left, top, right, bottom = options["box"] or (0, 0, *size[::-1])
    spans = ordered((top, bottom), (left, right))
    before, after = ordered(*size), ordered(*out.shape[1:])

    def plan_for(shape: Range, size: Range, span: Any, region: Any) -> _core.Plan:
        (top, bottom), (left, right) = ordered(*span)
        box = (left, top, right, bottom) if options["box"] else None
        step = _core.operator("resize_image", ordered(*size), box=box, **same)
        return _core.Plan(
            step, (channels, *ordered(*shape)), "uint8", output_region=ordered(*region)
        )

    def first_pass(outputs: Range, lines: int) -> _core.Plan:
        whole = 0, lines
        return plan_for((before[0], lines), (after[0], lines), (spans[0], whole), (outputs, whole))

    def second_pass(lines: int) -> _core.Plan:
        whole = 0, lines
        region = whole, (0, after[1])
        return plan_for((lines, before[1]), (lines, after[1]), (whole, spans[1]), region)

    most_pixels = _PART_BYTES // (1 if channels == 1 else 4)
    needed = ordered(*second_pass(1).input_region)[1]
    for outputs in _cut((0, after[0]), most_pixels // _length(needed)):
        inputs = ordered(*first_pass(outputs, 1).input_region)[0]
        between = memory.empty_pixels(channels, *ordered(_length(outputs), _length(needed)))
        for strip in _cut(needed, most_pixels // _length(inputs)):
            rows, columns = map(_shifted, ordered(inputs, strip), corner)
            pixels = _read(image, convert, rows, columns)[:channels]
            rows, columns = ordered(slice(None), slice(strip[0] - needed[0], strip[1] - needed[0]))
            first_pass(outputs, _length(strip)).run(pixels, between[:, rows, columns])
        rows, columns = ordered(slice(*outputs), slice(None))
        second_pass(_length(outputs)).run(between, out[:, rows, columns])
