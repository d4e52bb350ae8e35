"""A call as one line of JSON. docs/recording.md defines the format."""

from __future__ import annotations

import base64
import json
import math
import zlib
from typing import Any

import torch

from opgen.recording.call import Block, Call, GeneratorState, View, map_leaves, views_in

_NAMED = {"dtype": torch.dtype, "layout": torch.layout, "memory_format": torch.memory_format}


def checksum_of(record: dict[str, Any]) -> int:
    return zlib.crc32(_compact(record).encode())


def _compact(record: dict[str, Any]) -> str:
    return json.dumps(record, separators=(",", ":"), allow_nan=False)


def as_line(call: Call, data: int | None) -> bytes:
    """`data` is the checksum of the call's memory, if that is stored."""
    record = {
        "function": call.function,
        "arguments": _encoded(call.arguments),
        "keywords": {name: _encoded(value) for name, value in call.keywords.items()},
        **({"result": _encoded(call.result)} if call.has_result else {}),
        "blocks": [block._asdict() for block in call.blocks],
        "autocast": {device: _name(dtype) for device, dtype in call.autocast.items()},
        "grad_enabled": call.is_grad_enabled,
        "written": list(call.written.items()),
        "random": {device: _as_text(state) for device, state in call.random.items()},
        "incoming": {label: _encoded(view) for label, view in call.incoming.items()},
        "place": call.place,
        "data": data,
    }
    return f"{_compact(record | {'crc32': checksum_of(record)})}\n".encode()


def from_line(line: bytes) -> tuple[Call, int | None]:
    """The inverse of `as_line`. It raises if the line is not one that `as_line` could give."""
    record = json.loads(line)
    if record.pop("crc32") != checksum_of(record):
        raise ValueError("its checksum is wrong")
    blocks = [Block(str(torch.device(b["device"])), _count(b["size"])) for b in record["blocks"]]
    call = Call(
        str(record["function"]),
        _decoded([*record["arguments"]]),
        {name: _decoded(value) for name, value in record["keywords"].items()},
        blocks,
        {torch.device(d).type: _named("dtype", name) for d, name in record["autocast"].items()},
        is_grad_enabled=bool(record["grad_enabled"]),
        has_result="result" in record,
        result=_decoded(record.get("result")),
        written={_count(old): _count(new) for old, new in record["written"]},
        random={str(torch.device(d)): _as_bytes(state) for d, state in record["random"].items()},
        incoming={label: _view(view["tensor"]) for label, view in record["incoming"].items()},
        place=str(record["place"]),
    )
    views = views_in([call.given, call.result, *call.incoming.values()])
    if any(view.end > blocks[view.block].size for view in views):
        raise ValueError("a tensor lies outside its block")
    if any(blocks[old] != blocks[new] for old, new in call.written.items()):
        raise ValueError("a written block has another size")
    return call, record["data"]


def _encoded(value: object) -> Any:
    return map_leaves(_encoded_leaf, value)


def _encoded_leaf(leaf: object) -> object:
    match leaf:
        case View():
            return {"tensor": vars(leaf) | {"dtype": _name(leaf.dtype)}}
        case GeneratorState():
            return {"generator": {"device": leaf.device, "state": _as_text(leaf.state)}}
        case float() if not math.isfinite(leaf):
            return {"float": str(leaf)}
        case complex():
            return {"complex": _encoded([leaf.real, leaf.imag])}
        case torch.device():
            return {"device": str(leaf)}
    tags = (tag for tag, kind in _NAMED.items() if isinstance(leaf, kind))
    return {tag: _name(leaf) for tag in tags} or leaf


def _decoded(value: object) -> Any:
    return map_leaves(_decoded_leaf, value)


def _decoded_leaf(leaf: object) -> object:
    if not isinstance(leaf, dict):
        return leaf
    ((tag, content),) = leaf.items()
    match tag:
        case "tensor":
            return _view(content)
        case "generator":
            return GeneratorState(str(torch.device(content["device"])), _as_bytes(content["state"]))
        case "float":
            return float(content)
        case "complex":
            return complex(*_decoded(content))
        case "device":
            return torch.device(content)
    return _named(tag, content)


def _view(fields: dict[str, Any]) -> View:
    shape, stride = (tuple(map(_count, fields[key])) for key in ("shape", "stride"))
    if len(shape) != len(stride):
        raise ValueError("a tensor's shape and strides differ in length")
    place = _count(fields["block"]), _count(fields["offset"])
    history = bool(fields["requires_grad"]), bool(fields["is_leaf"])
    return View(_named("dtype", fields["dtype"]), shape, stride, *place, *history)


def _named(tag: str, name: str) -> Any:
    found = vars(torch).get(name)  # `getattr` could import a module
    if not isinstance(found, _NAMED[tag]):
        raise ValueError(f"torch {torch.__version__} has no {tag} {name!r}")
    return found


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 63:
        raise ValueError(f"{value!r} is no size")
    return value


def _name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def _as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _as_bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
