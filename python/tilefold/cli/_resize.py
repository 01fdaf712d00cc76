"""`tilefold resize`: resize image files and folders, or make thumbnails of them."""

import argparse
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import tilefold
from tilefold._notation import parse_shape
from tilefold.cli import images
from tilefold.cli._folders import Batch, Job, make_folders
from tilefold.cli._output import describe_error, printable
from tilefold.cli._writing import write_files
from tilefold.cli.images import FORMATS, Format, ImageFile, Picture, Placement, Size

# Pillow's filters, and for deeper pictures the nearest of `interpolate`'s.
_MODES = {
    "nearest": "nearest-exact",
    "box": "area",
    "bilinear": "linear",
    "hamming": "linear",
    "bicubic": "cubic",
    "lanczos": "lanczos",
}
_WAITING_FILES_PER_CORE = 4

Target = Callable[[Size], Size]  # The size that a picture of some size becomes.


class Result(NamedTuple):
    contents: bytes
    new_suffix: str | None  # If the input's format cannot be written.
    notes: tuple[str, ...]


def _path(word: str) -> Path:
    """An unset shell variable gives an empty word, which `Path` takes for the current folder."""
    if not word:
        raise argparse.ArgumentTypeError("the name is empty; write . for the current folder")
    return Path(word)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=_path, help="images, and folders of them")
    parser.add_argument(
        "-o", "--output", type=_path, required=True, help="a folder for the results"
    )
    sizes = parser.add_mutually_exclusive_group(required=True)
    sizes.add_argument("--size", metavar="HEIGHTxWIDTH", help="such as 480x640")
    sizes.add_argument("--shorter-side", type=int, metavar="PIXELS", help="keeps the proportions")
    sizes.add_argument(
        "--fit", metavar="HEIGHTxWIDTH", help="a box: keeps the proportions, and never enlarges"
    )
    parser.add_argument("--mode", choices=_MODES, default="bicubic", help="bicubic by default")
    parser.add_argument("--format", help="such as png, jpg, webp or tif; by default each input's")
    parser.add_argument(
        "--quality", type=int, help="of JPEG, WebP, AVIF and HEIC: 1 to 100, 95 by default"
    )
    parser.add_argument(
        "--draft", action="store_true", help="decode JPEGs at a reduced scale, which is faster"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing results")
    images.add_pixel_limit(parser)


def _parse_size(option: str, text: str) -> Size:
    size = parse_shape(text.strip())
    if len(size) > 2:
        raise ValueError(f"{option} must be a height and a width, such as 480x640, got {text}")
    return size[0], size[-1]


def _fitted(box: Size, size: Size) -> Size:
    scale = min(box[0] / size[0], box[1] / size[1], 1)
    return max(int(size[0] * scale + 0.5), 1), max(int(size[1] * scale + 0.5), 1)


def _with_shorter_side(side: int, size: Size) -> Size:
    """Rounded down, as `resize_image` does."""
    return size[0] * side // min(size), size[1] * side // min(size)


def _target(options: argparse.Namespace) -> Target:
    if options.fit is not None:
        if min(box := _parse_size("--fit", options.fit)) < 1:
            raise ValueError(f"--fit must be at least 1x1, got {options.fit}")
        return partial(_fitted, box)
    size = None if options.size is None else _parse_size("--size", options.size)
    # Checked once, rather than for every file.
    tilefold.plan("resize_image", (1, 1), size=size, shorter_side=options.shorter_side)
    return (lambda _: size) if size else partial(_with_shorter_side, options.shorter_side)


def _named_suffix(name: str | None) -> str | None:
    if name is None:
        return None
    suffix = f".{name.strip().lstrip('.').lower()}"
    if not images.format_of(suffix):
        known = ", ".join(one.suffixes[0][1:] for one in FORMATS.values())
        raise ValueError(f"--format is {name!r}, but must be one of {known}")
    return suffix


def _resized(picture: Picture, size: Size, mode: str, box: images.Box | None) -> Picture:
    if picture.size == size:
        return picture
    if mode != "nearest":
        picture = picture.in_colours()
    if picture.is_ordinary:
        alpha = mode != "nearest" and picture.alpha is not None and not picture.premultiplied
        stored = tilefold.resize_image(picture.stored, size, mode, box=box, alpha=alpha)
        return replace(picture, stored=stored)
    resize = partial(tilefold.interpolate, size=size, mode=_MODES[mode], channel_axis=-1)
    if mode == "nearest":
        return replace(picture, stored=resize(picture.pixels))
    return images.weighted_sum(picture, partial(resize, antialias=mode != "box"))


def _in_own_format(image: ImageFile) -> tuple[ImageFile, Format]:
    """Refuses to lose anything. A format that is only read becomes PNG, or if need be TIFF."""
    for name in [image.format] if image.format in FORMATS else ["PNG", "TIFF"]:
        fitted = images.fit_to_format(image, FORMATS[name])
        if not fitted.losses:
            return fitted, FORMATS[name]
    if image.losses:
        raise ValueError(
            f"would lose {' and '.join(image.losses)}; to accept that, name a --format, such as png"
        )
    keeper = "tif" if images.fit_to_format(image, FORMATS["PNG"]).losses else "png"
    raise ValueError(
        f"would lose {' and '.join(fitted.losses)} as {image.format}; name --format {keeper}"
    )


def _result(job: Job, target: Target, options: argparse.Namespace) -> Result:
    draft_for = target if options.draft else None
    source = images.read_image(job.source, options.max_pixels, draft_for=draft_for)
    count, results = images.PixelCount(options.max_pixels, "the result would have"), []
    for picture in source.pictures:
        size = target(source.full_size or picture.size)
        count.add(size[0] * size[1], picture.shape[2])
        resized = _resized(picture, size, options.mode, source.box)
        results.append((resized, Placement.stretching(picture.size, size)))
    image, suffix = images.placed(source, results), job.destination.suffix
    if options.format and (chosen := images.format_of(suffix)):
        if options.quality:
            image = replace(image, lossless=False)
        image = images.fit_to_format(image, chosen)
    else:
        image, chosen = _in_own_format(image)
    contents = images.encode_image(image, chosen, suffix, options.quality)
    keeps_name = options.format or chosen.name == source.format
    return Result(contents, None if keeps_name else chosen.suffixes[0], image.notes)


def _started(
    jobs: list[Job], work: Callable[[Job], Result]
) -> Generator[Future[Result], None, None]:
    """In order, and only a few files ahead of the caller, so that results do not pile up."""
    from threadpoolctl import ThreadpoolController

    # Decoding takes most of the time, so each file gets one core if there are enough files.
    openmp = ThreadpoolController().select(user_api="openmp")
    cores = tilefold.Platform().figures["cores"]
    threads = max(cores // len(jobs), 1)
    pool = ThreadPoolExecutor(cores, initializer=lambda: openmp.limit(limits=threads))
    waiting = deque[Future[Result]]()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > _WAITING_FILES_PER_CORE * cores:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()
    finally:
        pool.shutdown(cancel_futures=True)


def _check_free(job: Job, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(job.destination):
        raise ValueError(f"{job.destination} exists; --overwrite replaces it")


def _check_not_input(job: Job, batch: Batch) -> None:
    if batch.is_input(job.destination):
        raise ValueError(f"{job.destination}: is one of the inputs; name another folder")


def _store(job: Job, result: Result, batch: Batch, overwrite: bool) -> list[str]:
    """Writes the result, and gives what the user should know of it."""
    if result.new_suffix and result.new_suffix != job.destination.suffix.lower():
        job = job._replace(
            destination=batch.unused_name(job.destination.with_suffix(result.new_suffix))
        )
        _check_not_input(job, batch)
    _check_free(job, overwrite)
    make_folders(job)
    write_files({job.destination: result.contents}, job.source)
    is_renamed = result.new_suffix or job.destination.stem != job.source.stem
    lines = [f"{job.source} became {job.destination}"] if is_renamed else []
    return [*lines, images.describe_notes(job.destination, result.notes)] if result.notes else lines


def _finish(batch: Batch, target: Target, options: argparse.Namespace) -> int:
    """The number of files that were written."""

    def work(job: Job) -> Result:
        _check_free(job, options.overwrite)
        return _result(job, target, options)

    written, tell = 0, partial(print, flush=True)
    with (
        images.decoder_settings(options.max_pixels),
        closing(_started(batch.jobs, work)) as started,
    ):
        futures: Iterable[Future[Result]] = started
        if sys.stderr.isatty():  # The import takes as long as ten thumbnails.
            from tqdm import tqdm

            futures, tell = tqdm(started, total=len(batch.jobs)), partial(tqdm.write)
        for future, job in zip(futures, batch.jobs, strict=True):
            try:
                lines = _store(job, future.result(), batch, options.overwrite)
            except Exception as error:
                message = describe_error(error).removeprefix(f"{job.source}: ")
                tell(printable(f"tilefold resize: {job.source}: {message}"), file=sys.stderr)
                continue
            written += 1
            for line in lines:
                tell(printable(line))
    return written


def run(options: argparse.Namespace) -> int:
    target, output = _target(options), options.output
    if options.quality is not None and not 1 <= options.quality <= 100:
        raise ValueError(f"--quality must be from 1 to 100, got {options.quality}")
    if output.exists() and not output.is_dir():
        raise ValueError(f"{output}: is a file; name a folder")
    is_one_file = len(options.files) == 1 and options.files[0].is_file()
    if is_one_file and images.format_of(output.suffix) and not output.exists():
        raise ValueError(
            f"{output}: -o names a folder, in which the result keeps its input's name; "
            "if this is to be one, make it first"
        )
    batch = Batch(options.files, output, _named_suffix(options.format))
    for job in batch.jobs:
        _check_not_input(job, batch)
    for error in batch.errors:
        print(printable(f"tilefold resize: {describe_error(error)}"), file=sys.stderr)
    if not batch.jobs:
        raise ValueError("no file in the folders is named as an image; name the files themselves")
    # The results of a private folder go into a private one.
    folders = [path.stat().st_mode for path in options.files if path.is_dir()]
    output.mkdir(reduce(operator.and_, folders, 0o777) | 0o700, parents=True, exist_ok=True)

    written = _finish(batch, target, options)
    summary = f"{output}: resized {written} of {len(batch.jobs)} files"
    if others := batch.passed_over:
        kinds = ", ".join(suffix for suffix, _ in others.most_common(5))
        summary += f"; passed over {others.total()} not named as images ({kinds})"
    print(printable(summary))
    return 1 if batch.errors or written < len(batch.jobs) else 0
