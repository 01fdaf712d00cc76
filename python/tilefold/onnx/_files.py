"""Models from and to files. Large models keep their weights in a second file: *external data*."""

from __future__ import annotations

import io
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

# Runtimes need small tensors, such as sizes, inside the model to infer its shapes.
_SMALLEST_EXTERNAL_BYTES = 1024


def find_all(wanted: Any, message: Any) -> Iterator[Any]:
    """The messages of a type, at any depth: in nodes, subgraphs and functions too."""
    if isinstance(message, wanted):
        yield message
    elif not isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for item in [value] if hasattr(value, "ListFields") else value:
                    yield from find_all(wanted, item)


def _location(tensor: onnx.TensorProto) -> Any:
    (entry,) = (entry for entry in tensor.external_data if entry.key == "location")
    return entry


def read_model(path: Path) -> tuple[onnx.ModelProto, set[Path]]:
    """The model with all its weights, and the other files from which they came."""
    try:
        model = onnx.load(path, load_external_data=False)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Each of ONNX's formats has a parser with errors of its own.
        raise ValueError(f"{path}: not a complete ONNX model: {error}") from None
    if not model.HasField("graph"):
        raise ValueError(f"{path}: not an ONNX model: it has no graph")
    try:
        tensors = find_all(onnx.TensorProto, model)
        return model, {_load(t, path) for t in tensors if t.data_location == t.EXTERNAL}
    except (OSError, ValueError, ir.serde.SerdeError) as error:
        raise ValueError(f"{path}: its external data cannot be read: {error}") from None


def _load(tensor: onnx.TensorProto, model: Path) -> Path:
    """Follows links as far as ONNX Runtime does: within the folder of the model, or of the file to
    which the model is a link, as in a download cache. Otherwise a model could have any file of the
    user's copied into its weights."""
    file = Path(os.path.realpath(model.parent / _location(tensor).value))
    if not any(map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"{file} is outside the model's folder")
    if not file.is_file():
        raise ValueError(f"there is no file {file}")
    _location(tensor).value = str(file)
    tensor.raw_data = ir.serde.deserialize_tensor(tensor).tobytes()
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return file


def move_weights_out(model: onnx.ModelProto, file: Path) -> list[onnx.TensorProto]:
    """Writes the large tensors to `file`, to which they then refer. Returns them."""
    tensors = find_all(onnx.TensorProto, model)
    large = [tensor for tensor in tensors if len(tensor.raw_data) >= _SMALLEST_EXTERNAL_BYTES]
    written = ir.external_data.convert_tensors_to_external(
        [ir.serde.deserialize_tensor(tensor) for tensor in large], file.parent, file.name
    )
    for tensor, external in zip(large, written, strict=True):
        tensor.CopyFrom(ir.serde.serialize_tensor(external))
    return large


def encode_model(model: onnx.ModelProto, path: Path, is_external: bool) -> dict[Path, bytes]:
    """The contents of each file to write. If `is_external`, the model loses its weights to a file
    that replaces none: a copy of an earlier model may still read the file that is there."""
    files = {}
    if is_external:
        with tempfile.TemporaryDirectory() as folder:
            tensors = move_weights_out(model, Path(folder, "weights"))
            data = Path(folder, "weights").read_bytes()
        for number in itertools.count():
            file = path.with_name(f"{path.name}{f'.{number}' if number else ''}.data")
            if not os.path.lexists(file):
                files[file] = data
                break
            is_alike = file.is_file() and not file.is_symlink() and file.stat().st_size == len(data)
            if is_alike and file.read_bytes() == data:
                break
        for tensor in tensors:
            _location(tensor).value = file.name
    encoded = io.BytesIO()
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix)
    onnx.save_model(model, encoded, form or "protobuf")
    return files | {path: encoded.getvalue()}
