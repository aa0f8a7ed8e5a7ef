"""Running the JSON graph of an exported program. It can call torch's tensor operators and do sums, and nothing else."""

import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._export.serde import serialize

from empirical.models.exported import Exported, linear_layer
from theory.support.errors import InputError

Json = dict[str, Any]

OPERATOR = re.compile(r"torch\.ops\.aten\.(\w+)\.(\w+)")
WITH_EFFECTS = ("from_file", "save", "_print", "warn")
SIGNS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
ON_SIZES: dict[str, Callable[..., Any]] = {f"_operator.{name}": getattr(operator, name) for name in SIGNS}
ON_SIZES |= {"math.trunc": math.trunc, "torch.sym_float": float, "torch.sym_max": max, "torch.sym_min": min}
ENUMS: dict[str, dict[Any, Any]] = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
SQUASHING = re.compile(r"torch\.ops\.aten\.(_?softmax|_?log_softmax|sigmoid|squeeze|flatten)\.")
SWAP = {"as_ints": [1, 0]}
KEYWORD = 2  # the `kind` of an argument that is passed by name


def tensor_from(data: bytes, meta: Json) -> Tensor:
    dtype = ENUMS["as_scalar_type"][meta["dtype"]]
    sizes, strides = ([each["as_int"] for each in meta[what]] for what in ("sizes", "strides"))
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def as_network(program: Json, tensors: dict[str, Tensor], shape: Sequence[int | None], device: Any) -> Exported:
    constants: dict[str, Tensor] = {}
    inputs: list[str] = []
    for ((kind, spec),) in map(dict.items, program["signature"]["input_specs"]):
        if kind == "user_input":
            inputs += _names(spec["arg"])
        elif kind != "constant_input":
            constants[spec["arg"]["name"]] = tensors[spec[f"{kind}_name"]]
    described = program["graph"]["tensor_values"]
    dtype = ENUMS["as_scalar_type"][described[inputs[0]]["dtype"]]
    if not dtype.is_floating_point:
        raise InputError(f"The exported program takes {dtype}. Export the part that takes normalised images as floats.")

    nodes = [node for node in program["graph"]["nodes"] if "._assert_" not in node["target"]]
    outputs, head = _ending(program, nodes, constants)
    steps = [(_function(node["target"]), node) for node in nodes]
    last_read = {name: step for step, node in enumerate(nodes) for name in _names(node["inputs"])}

    def graph(x: Tensor) -> dict[str, Tensor]:
        values: dict[str, Any] = constants | {inputs[0]: x.to(device, dtype)}
        for step, (function, node) in enumerate(steps):
            given = [(each, _value(each["arg"], values, device)) for each in node["inputs"]]
            by_name = {each["name"]: value for each, value in given if each["kind"] == KEYWORD}
            result = function(*(value for each, value in given if each["kind"] != KEYWORD), **by_name)
            for output, value in zip(node["outputs"], result if len(node["outputs"]) > 1 else [result], strict=False):
                values.update(zip(_names(output), value if "as_tensors" in output else [value], strict=False))
            for name in set(_names(node["inputs"])).difference(outputs):
                if last_read[name] == step:
                    del values[name]
        return {name: values[name] for name in outputs}

    return Exported(graph, shape, head)


def _ending(program: Json, nodes: list[Json], constants: dict[str, Tensor]) -> tuple[list[str], nn.Linear | None]:
    """The values to ask the graph for, and the layer that makes logits of them, if it shows that."""
    made_by = {name: node for node in nodes for name in _names(node["outputs"])}
    outputs = list(_names([spec for spec in program["signature"]["output_specs"] if "user_output" in spec]))
    returned = json.loads(program["module_call_graph"][0]["signature"]["out_spec"])[1]
    if isinstance(keys := json.loads(returned["context"] if "[" in str(returned["context"]) else "0"), list):
        outputs = [outputs[keys.index("logits")]] if "logits" in keys and len(keys) == len(outputs) else outputs

    def unsquashed(name: str) -> str:
        squashed = name in made_by and SQUASHING.match(made_by[name]["target"])
        return unsquashed(next(_names(made_by[name]["inputs"]))) if squashed else name

    def linear(name: str) -> list[str]:
        """The input, weight and any bias of the layer that gives this value, also once it has been decomposed."""
        node = made_by.get(name, {"target": "", "inputs": []})
        given = list(_names(node["inputs"]))
        if node["target"] == "torch.ops.aten.addmm.default" and len(node["inputs"]) == 3 and given[2] in made_by:
            turning = made_by[given[2]]
            if turning["target"] == "torch.ops.aten.permute.default" and turning["inputs"][1]["arg"] == SWAP:
                return [given[1], *_names(turning["inputs"]), given[0]]
        return given if node["target"] == "torch.ops.aten.linear.default" else []

    ends = list(dict.fromkeys(map(unsquashed, outputs)))
    for name in filter(linear, ends):
        features, *weights = linear(name)
        if constants.keys() >= set(weights) and set(ends) <= {name, unsquashed(features)}:
            return [features], linear_layer(*(constants[each] for each in weights))
    return ends, None


def _function(target: str) -> Callable[..., Any]:
    if target in ON_SIZES:
        return ON_SIZES[target]
    if (named := OPERATOR.fullmatch(target)) and named[1] not in WITH_EFFECTS:
        found = getattr(getattr(torch.ops.aten, named[1], None), named[2], None)
        if isinstance(found, torch._ops.OpOverload):
            return found
    raise InputError(
        f"The exported program calls {target}, which is no plain tensor operator, and is never run. Export it under "
        "torch.no_grad() and without control flow, or give the network as file.py:function."
    )


def _names(part: Any) -> Iterator[str]:
    """Of the graph's values that a part of it mentions."""
    if isinstance(part, list):
        for each in part:
            yield from _names(each)
    elif isinstance(part, dict):
        if set(part) in ({"name"}, {"as_name"}):
            yield from part.values()
        else:
            yield from _names(list(part.values()))


def _value(argument: Json, values: dict[str, Any], device: Any) -> Any:
    ((kind, content),) = argument.items()
    if kind in ("name", "as_name"):
        return values[content]
    if kind in ENUMS:
        return ENUMS[kind][content]
    if kind in ("as_none", "as_device"):
        return device if kind == "as_device" else None
    if isinstance(content, list):
        return [_value(each if isinstance(each, dict) else {kind[:-1]: each}, values, device) for each in content]
    if isinstance(content, dict):
        return _value(content, values, device)
    return float(content) if kind == "as_float" else content  # infinity is written as text
