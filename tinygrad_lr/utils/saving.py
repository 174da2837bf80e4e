"""Checkpoints as safetensors files. Nothing is pickled, so opening one never runs code.

Each tensor is stored under its path, such as "model.0.weight". Everything else, and the nesting,
is JSON in the file's metadata. docs/checkpoints.md gives the format.
"""

import io
import json
import os
import zlib
from typing import IO, Any

import numpy as np
import safetensors.numpy

from .. import backend
from ..core.tensor import Tensor, wrap
from ..nn import Parameter
from ..nn.staleness import check_fresh
from .files import replacing

VERSION = "1"
KEYS = ("tinygrad_lr.version", "tinygrad_lr.structure", "tinygrad_lr.crc32")
DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}
Arrays = dict[str, Any]
File = str | os.PathLike[str] | IO[bytes]


def save(obj: Any, f: File) -> None:
    """Write tensors, arrays, numbers, strings and None, in dicts, lists and tuples.

    `f` is a path or an open file. An old file at a path stays whole until the new one is complete.
    """
    _check_file(f, "write", "save(object, path)")
    arrays: Arrays = {}
    structure = json.dumps(_encode(obj, (), arrays, {}))
    metadata = dict(zip(KEYS, (VERSION, structure, _checksum(structure, arrays))))
    if not isinstance(f, (str, os.PathLike)):
        f.write(safetensors.numpy.save(arrays, metadata))
        f.flush()
        return
    try:
        with replacing(f) as draft:
            safetensors.numpy.save_file(arrays, draft, metadata)
            with safetensors.safe_open(draft, "numpy"):
                pass  # a file that cannot be opened must not replace one that can
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save to {f}, which is left as it was: {error}") from None


def load(f: File, map_location: str | None = None, *, weights_only: bool = True) -> Any:
    """What `save` wrote to a path or open file, or the dict of tensors in any safetensors file.

    Tensors go to the device `map_location`, or else back where they were, if it is there.
    `weights_only` changes nothing, as no file can hold code.
    """
    device = None if map_location is None else backend.Device(map_location)
    _check_file(f, "read", "load(path)")
    arrays, metadata = _read(f)
    version, structure, checksum = (metadata.get(key, "") for key in KEYS)
    if not (version or structure):
        tensors = {name: wrap(x).to(backend.resolve(device)) for name, x in arrays.items()}
        # For a tied weight, safetensors' save_model notes the name that it kept under the others.
        return {name: tensors[kept] for name, kept in metadata.items() if kept in tensors} | tensors
    if version != VERSION:
        raise ValueError(
            f"{f} has format version {version!r}, and this tinygrad_lr reads {VERSION!r}: upgrade"
        )
    if checksum != _checksum(structure, arrays):
        raise ValueError(f"{f} is damaged: its contents do not match the checksum saved with them")
    try:
        return _decode(json.loads(structure), arrays, {}, device)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"{f} is damaged: its structure cannot be read ({error!r})") from None


def _check_file(f: Any, method: str, usage: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"a checkpoint is not text: open the file with mode '{method[0]}b'")
    if not (isinstance(f, (str, os.PathLike)) or hasattr(f, method)):
        raise TypeError(f"expected a path or an open file, not a {type(f).__name__}: write {usage}")


def _read(f: File) -> tuple[Arrays, dict[str, str]]:
    """safetensors checks the file. We read its arrays, since it has no NumPy form for bfloat16."""
    try:
        if isinstance(f, (str, os.PathLike)):
            with open(f, "rb") as file, safetensors.safe_open(f, "numpy"):
                return _contents(file, f)
        if not (data := f.read()):
            raise ValueError(f"{f} is at its end: if it was just written to, call seek(0) first")
        safetensors.deserialize(data)  # type: ignore[no-untyped-call]
        return _contents(io.BytesIO(data), f)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{f} is damaged, or is not a safetensors file ({error}). If torch.save wrote it, "
            "write it again with safetensors.torch.save_file."
        ) from None


def _contents(file: io.BufferedIOBase, f: File) -> tuple[Arrays, dict[str, str]]:
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    metadata, start, arrays = header.pop("__metadata__", None) or {}, file.tell(), {}
    for name, entry in sorted(header.items()):
        if (dtype := entry["dtype"]) not in DTYPES:
            raise ValueError(f"{f} holds {dtype}, which tensors lack: convert it with .float()")
        array = np.zeros(entry["shape"], DTYPES[dtype])
        file.seek(start + entry["data_offsets"][0])
        file.readinto(array.reshape(-1).data)
        arrays[name] = _from_bfloat16(array) if dtype == "BF16" else array
    return arrays, metadata


def _from_bfloat16(bits: Any) -> Any:
    """A bfloat16 is the upper half of a float32."""
    wide = bits.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def _encode(value: Any, path: tuple[Any, ...], arrays: Arrays, names: dict[int, str]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, and `names` remembers each one's first name."""
    if len(path) > 100:
        raise ValueError("cannot save what contains itself, or is nested over 100 deep")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        items = [_encode(item, (*path, i), arrays, names) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        pairs = value.items()
        return {"dict": [[_encode(x, (*path, p[0]), arrays, names) for x in p] for p in pairs]}

    name = ".".join(map(str, path)) or "value"
    array = value._array if isinstance(value, Tensor) else value
    if not isinstance(value, (Tensor, np.ndarray)):
        raise TypeError(
            f"cannot save {name!r}, of type {type(value).__name__}: a file holds tensors, arrays, "
            "numbers, strings and None, in dicts, lists and tuples. For a model or an optimizer, "
            "save its state_dict()."
        )
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"cannot save {name!r}, an array of {array.dtype}: use tolist()")
    check_fresh(name, value)
    while name in arrays or name == "__metadata__":
        name += "_"
    # A tied weight is stored under each of its names, as other readers expect to find them all.
    arrays[name] = np.asarray(backend.to_host(array), array.dtype.newbyteorder("<"), order="C")
    name = names.setdefault(id(value if isinstance(array, np.generic) else array), name)
    if not isinstance(value, Tensor):
        return {"array": name}
    return {"tensor": [name, value.device, value.requires_grad, isinstance(value, Parameter)]}


def _decode(node: Any, arrays: Arrays, made: dict[Any, Tensor], device: str | None) -> Any:
    """The reverse of `_encode`. `made` holds the tensors so far, so that tied ones stay tied."""
    match node:
        case list():
            return [_decode(item, arrays, made, device) for item in node]
        case {"tuple": items}:
            return tuple(_decode(items, arrays, made, device))
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays, made, device))
        case {"array": name}:
            return arrays[name]
        case {"tensor": [name, saved_on, requires_grad, is_parameter]}:
            if name not in made:
                on_gpu = not device and saved_on == "cuda" and backend.cuda_is_available()
                made[name] = wrap(arrays[name]).to(device or ("cuda" if on_gpu else "cpu"))
            tensor = Parameter(made[name]) if is_parameter else made[name].detach()
            key = (name, requires_grad, is_parameter)
            return made.setdefault(key, tensor.requires_grad_(requires_grad))
        case dict():
            raise ValueError(f"unknown entry {list(node)}")
    return node


def _checksum(structure: str, arrays: Arrays) -> str:
    crc = zlib.crc32(structure.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([name, array.dtype.str, array.shape]).encode(), crc)
        crc = zlib.crc32(array, crc)
    return str(crc)
