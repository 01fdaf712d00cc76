"""`tilefold run`: apply an operator to a file."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilefold
from tilefold._cases import parse_variant
from tilefold._notation import (
    IMAGE_OPERATORS,
    MAXIMUM_OPERATORS,
    WARP_OPERATORS,
    WEIGHTED_OPERATORS,
    Call,
    format_shape,
    parse_arguments,
    parse_operator,
    parse_shape,
)
from tilefold.bench._decisions import DECISIONS, LOSS
from tilefold.bench._workload import Array, numpy_dtype
from tilefold.cli import _run_images, images
from tilefold.cli._npy import for_npy, is_npy, read_npy
from tilefold.cli._writing import Contents, check_destination, write_files
from tilefold.cli.images import Format, ImageFile, Picture


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operator", help="avg_pool, interpolate, ...")
    parser.add_argument("input", type=Path, help="a .npy file or an image; backward, the gradient")
    parser.add_argument(
        "arguments", nargs="*", default=[], metavar="name=value", help="the operator's"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .npy file or an image")
    parser.add_argument("--dtype", help="convert the input to this type first")
    parser.add_argument(
        "--channel-axis",
        type=int,
        choices=[-1],
        help="the .npy files have their channels last, as images do",
    )
    parser.add_argument("--backward", action="store_true", help="run the backward pass")
    parser.add_argument("--input-shape", help="for --backward: the shape of the forward's input")
    parser.add_argument("--weight", type=Path, help="a convolution's, as a .npy file")
    parser.add_argument("--bias", type=Path, help="a convolution's, as a .npy file")
    parser.add_argument(
        "--indices", type=Path, help="max pooling's .npy file: written, or with --backward read"
    )
    parser.add_argument(
        "--labels", action="store_true", help="read a palette image as its indices, not its colours"
    )
    images.add_pixel_limit(parser)


def _check_labels(
    operator: str, arguments: dict[str, Any], options: argparse.Namespace, target: Format | None
) -> None:
    if options.labels and (options.backward or not _run_images.keeps_values(operator, arguments)):
        raise ValueError(
            f"{operator}: this call would blend the --labels; use nearest or max_pool, or "
            "interpolate_labels"
        )
    kept = "--labels" if options.labels else "classes" * (operator == "interpolate_argmax")
    if kept and target and "palette" not in target.holds:
        raise ValueError(f"{options.output}: may not keep the {kept}; write a .png or .npy file")


def _check_options(
    operator: str, arguments: dict[str, Any], options: argparse.Namespace, target: Format | None
) -> None:
    if operator == LOSS:
        raise ValueError(f"{operator}: gives no array of its own; call it from Python or C++")
    if operator in WARP_OPERATORS:
        raise ValueError(f"{operator}: needs a matrix or a grid; call it from Python or C++")
    convolves, maximum = operator in WEIGHTED_OPERATORS, operator in MAXIMUM_OPERATORS
    # An option, whether the call needs it, and whether it can take it.
    for name, needed, taken in (
        ("weight", convolves, convolves),
        ("bias", False, convolves),
        ("backward", False, not convolves and operator not in (*DECISIONS, *IMAGE_OPERATORS)),
        ("input_shape", options.backward, options.backward),
        ("indices", maximum and (options.backward or arguments.get("return_indices")), maximum),
    ):
        given = bool(getattr(options, name))
        if (needed and not given) or (given and not taken):
            verb = "does not take" if given else "needs"
            raise ValueError(f"{operator}: this call {verb} --{name.replace('_', '-')}")
    check_destination(options.output)
    if not is_npy(options.output):
        if operator == "preprocess":
            raise ValueError(f"{options.output}: preprocess gives floats; write a .npy file")
        if arguments.get("packed"):
            raise ValueError(f"{options.output}: packed bits are no picture; write a .npy file")
        if not target:
            raise ValueError(
                f"{options.output}: the name must end in .npy, or as that of an image that can be "
                "written (.png, .jpg, .tif)"
            )
    if options.indices and not options.backward:
        check_destination(options.indices)
        if not is_npy(options.indices) or options.indices.resolve() == options.output.resolve():
            raise ValueError(f"{options.indices}: --indices must name a .npy file of its own")
    _check_labels(operator, arguments, options, target)


def _converted(x: Array, dtype: np.dtype[Any], path: Path) -> Array:
    """NumPy alone would cut fractions off, and wrap what is out of range."""
    with np.errstate(invalid="ignore"):
        converted = x.astype(dtype, copy=False)
    if dtype.kind in "biu" and not np.array_equal(converted, x):
        raise ValueError(f"{path}: --dtype {dtype} cannot hold its {x.dtype} values")
    return converted


def _compute(call: Call, x: Array, channels_last: bool, options: argparse.Namespace) -> list[Array]:
    """The result, and then the indices if they are asked for."""
    operands = [x]
    if options.weight:
        paths = filter(None, (options.weight, options.bias))
        operands += [read_npy(path) for path in paths]
        if options.dtype or not is_npy(options.input):
            operands = [operand.astype(x.dtype, copy=False) for operand in operands]
    keywords = call.keywords()
    keywords.pop("weight_shape", None)
    keywords.pop("return_indices", None)
    if channels_last:
        keywords["channel_axis"] = -1
    elif call.operator in IMAGE_OPERATORS:
        keywords["channel_axis"] = -3

    if call.backward:
        if options.indices:
            operands.append(read_npy(options.indices))
        function = getattr(tilefold, f"{call.operator}_backward")
        return [function(*operands, parse_shape(options.input_shape), **keywords)]
    function = getattr(tilefold, call.operator)
    if options.indices:
        return list(function(*operands, return_indices=True, **keywords))
    return [function(*operands, **keywords)]


def _as_pixels(call: Call, result: Array, channels_last: bool, path: Path) -> Array:
    """As (height, width, bands)."""
    planes = result
    if call.operator == "interpolate_argmax":  # It has no channel axis.
        planes = np.expand_dims(result, -1 if channels_last else max(-3, -1 - result.ndim))
    planes = planes[0] if planes.ndim == 4 and len(planes) == 1 else planes
    if planes.ndim not in (2, 3):
        raise ValueError(
            f"{path}: {format_shape(result.shape)} is not one image; write a .npy file"
        )
    planes = for_npy(planes)
    return np.atleast_3d(
        planes if channels_last or planes.ndim == 2 else np.moveaxis(planes, 0, -1)
    )


class _Run:
    """One call, on an array or on each picture of an image file."""

    def __init__(self, operator: str, arguments: dict[str, Any], options: argparse.Namespace):
        self.options, self.operator, self.arguments = options, operator, arguments
        self.channels_last = bool(options.channel_axis) or not is_npy(options.input)
        self.results: list[list[Array]] = []  # For each picture, the result and any indices.

    def call(self, shape: tuple[int, ...]) -> Call:
        """Only the number of axes matters here."""
        direction = "backward" if self.options.backward else "forward"
        return Call(self.operator, shape, self.arguments, direction=direction)

    def compute(self, call: Call, x: Array, no_data: float | None = None) -> Array:
        operation = partial(_compute, call, channels_last=self.channels_last, options=self.options)
        if no_data is None:
            outputs = operation(x)
        else:
            outputs = _run_images.of_data(call, Picture(x, no_data=no_data), operation)
        if self.options.indices or is_npy(self.options.output):
            self.results.append(outputs)
        return outputs[0]

    def compute_pixels(self, call: Call, x: Array, no_data: float | None = None) -> Array:
        result = self.compute(call, x, no_data)
        return _as_pixels(call, result, self.channels_last, self.options.output)

    def converted(self, x: Array) -> Array:
        dtype = numpy_dtype(parse_variant("dtype", self.options.dtype))
        return _converted(x, dtype, self.options.input)

    def on_array(self, target: Format | None) -> ImageFile | None:
        x = read_npy(self.options.input)
        call, x = self.call(x.shape), self.converted(x) if self.options.dtype else x
        if not target:
            self.compute(call, x)
            return None
        axis = -1 if self.channels_last else -3
        if call.spatial_axes == 2 and x.ndim > 2 and x.shape[:-3] in ((), (1,)):
            pixels = np.moveaxis(x, axis, -1)
            picture = Picture.of_array(pixels.reshape(pixels.shape[-3:]))
            if picture.alpha is not None:  # The image will have alpha, so the sums must heed it.

                def compute(call: Call, pixels: Array) -> Array:
                    return self.compute_pixels(call, np.moveaxis(pixels, -1, axis).reshape(x.shape))

                return ImageFile([_run_images.applied(call, picture, compute)])
        return ImageFile([_run_images.of_array(call, self.compute_pixels(call, x))])

    def on_image(self, source: ImageFile, target: Format | None) -> ImageFile | None:
        call = self.call((1, *source.pictures[0].shape))  # A batch, so that the call is 2-D.
        results = []
        for stored in source.pictures:
            picture = _run_images.prepared(stored, call, self.options, bool(target))
            x = self.converted(picture.pixels) if self.options.dtype else picture.pixels
            if not target:
                dtype = x.dtype if self.options.dtype else _run_images.working_type(call, x.dtype)
                self.compute(call, x.astype(dtype, copy=False), picture.no_data)
                continue
            if x.dtype.name in target.types and picture.palette is None:
                picture = picture.in_type(x.dtype)
            # `applied` leaves no-data out of a sum itself, since it must also round the result.
            sums = _run_images.is_sum(call, picture)
            compute = partial(self.compute_pixels, no_data=None if sums else picture.no_data)
            result = _run_images.applied(call, picture, compute)
            results.append((result, _run_images.placement(call, picture.size, result.size)))
        return images.placed(source, results) if target else None

    def array(self, which: int) -> Array:
        """The results, or the indices, of all pictures. A grey image is a plain plane, as NumPy
        makes it of Pillow's."""
        arrays = [outputs[which] for outputs in self.results]
        if not is_npy(self.options.input):
            arrays = [one[..., 0] if one.shape[2:] == (1,) else one for one in arrays]
        if len({one.shape for one in arrays}) > 1:
            raise ValueError(f"{self.options.input}: its frames differ in shape; write a .tif file")
        if len(arrays) == 1:
            return for_npy(arrays[0])
        return for_npy(
            np.concatenate(arrays) if self.operator == "preprocess" else np.stack(arrays)
        )


def run(options: argparse.Namespace) -> int:
    operator = parse_operator(options.operator)
    arguments = parse_arguments(operator, options.arguments)
    options.labels |= operator == "interpolate_labels"
    output = options.output
    target = None if is_npy(output) else images.format_of(output.suffix)
    _check_options(operator, arguments, options, target)
    if options.weight:
        arguments["weight_shape"] = read_npy(options.weight).shape
    is_only_copy = output.exists() and output.resolve() == options.input.resolve()

    work, notes = _Run(operator, arguments, options), tuple[str, ...]()
    if is_npy(options.input):
        image = work.on_array(target)
    else:
        with images.decoder_settings(options.max_pixels):
            source = images.read_image(
                options.input, options.max_pixels, with_metadata=is_only_copy
            )
        # Its metadata fits its real format, whatever its name says.
        if is_only_copy and not (target := images.FORMATS.get(source.format)):
            raise ValueError(f"{output}: is {source.format}, which is only read; name another file")
        image = work.on_image(source, target)
        notes = tuple(f"has lost {loss}" for loss in source.losses)

    files: dict[Path, Contents] = {}
    if image and target:
        labels = options.labels or operator == "interpolate_argmax"
        files[output], notes = _run_images.encoded(
            image, target, output, labels=labels, is_only_copy=is_only_copy
        )
        shape = image.pictures[0].shape
    else:
        files[output] = array = work.array(0)
        shape = array.shape
    if options.indices and not options.backward:
        files[options.indices] = work.array(1)
    write_files(files, options.input)
    print(f"{output}: {format_shape(shape)}")
    if notes:
        print(images.describe_notes(output, notes))
    return 0
