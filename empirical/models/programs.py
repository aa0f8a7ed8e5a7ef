"""Running the JSON graph of an exported program. It can call torch's tensor operators and do sums, and nothing else."""

import json
import math
import operator
import re
from collections import Counter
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
FRESH = re.compile(r"torch\.ops\.aten\.(conv2d|add)\.")  # their results share memory with nothing
HAS_IN_PLACE = re.compile(r"(torch\.ops\.aten\.(relu|add))\.")
SWAP = {"as_ints": [1, 0]}
DEVICE = "the device"  # among the graph's values, none of which has such a name
KEYWORD = 2  # the `kind` of an argument that is passed by name


def tensor_from(data: bytes, meta: Json) -> Tensor:
    dtype = ENUMS["as_scalar_type"][meta["dtype"]]
    sizes, strides = ([each["as_int"] for each in meta[what]] for what in ("sizes", "strides"))
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


class Interpreter(nn.Module):
    """Runs a program of one input, and gives the values named as `outputs`, or else the program's own."""

    def __init__(self, program: Json, tensors: dict[str, Tensor], outputs: list[str] | None = None) -> None:
        super().__init__()
        for name, tensor in _constants(program, tensors).items():
            self.register_buffer(name, tensor)
        self.input, self.outputs = _input(program), outputs or _outputs(program)
        nodes = _reusing_memory(_nodes(program), program["graph"]["tensor_values"], self.outputs)
        last_read = {name: node for node in nodes for name in _names(node["inputs"]) if name not in self.outputs}
        self.steps = [
            _step(node, {name for name in _names(node["inputs"]) if last_read.get(name) is node}) for node in nodes
        ]

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def forward(self, x: Tensor) -> list[Tensor]:
        values: Json = self._buffers | {self.input: x, DEVICE: x.device}
        for step in self.steps:
            step(values)
        return [values[name] for name in self.outputs]


def as_network(program: Json, tensors: dict[str, Tensor], shape: Sequence[int | None], device: Any) -> Exported:
    dtype = ENUMS["as_scalar_type"][program["graph"]["tensor_values"][_input(program)]["dtype"]]
    if not dtype.is_floating_point:
        raise InputError(f"The exported program takes {dtype}. Export the part that takes normalised images as floats.")
    outputs, head = _ending(program, _nodes(program), _constants(program, tensors))
    run = Interpreter(program, tensors, outputs)
    return Exported(lambda x: dict(zip(outputs, run(x.to(device, dtype)), strict=True)), shape, head)


def _input(program: Json) -> str:
    return next(_names([spec for spec in program["signature"]["input_specs"] if "user_input" in spec]))


def _outputs(program: Json) -> list[str]:
    return list(_names([spec for spec in program["signature"]["output_specs"] if "user_output" in spec]))


def _nodes(program: Json) -> list[Json]:
    return [node for node in program["graph"]["nodes"] if "._assert_" not in node["target"]]


def _constants(program: Json, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """By their names in the graph."""
    specs = (item for spec in program["signature"]["input_specs"] for item in spec.items())
    given = ("user_input", "constant_input")
    return {spec["arg"]["name"]: tensors[spec[f"{kind}_name"]] for kind, spec in specs if kind not in given}


def _reusing_memory(nodes: list[Json], described: Json, outputs: list[str]) -> list[Json]:
    """An exporter writes nothing in place. Here a step overwrites its first input, if nothing else can see that."""
    reads = Counter([*outputs, *_names([node["inputs"] for node in nodes])])
    fresh = _names([node["outputs"] for node in nodes if FRESH.match(node["target"])])
    spare = {name for name in fresh if reads[name] == 1}

    def in_place(node: Json) -> Json:
        first, result = next(_names(node["inputs"][:1]), ""), next(_names(node["outputs"]), "")
        if first in spare and described.get(first) == described.get(result):
            return node | {"target": HAS_IN_PLACE.sub(r"\1_.", node["target"])}
        return node

    return list(map(in_place, nodes))


def _step(node: Json, spent: set[str]) -> Callable[[Json], None]:
    """A function that adds the node's results to the values, and drops those that are `spent`."""
    function = _function(node["target"])
    by_place = [_getter(each["arg"]) for each in node["inputs"] if each["kind"] != KEYWORD]
    by_name = {each["name"]: _getter(each["arg"]) for each in node["inputs"] if each["kind"] == KEYWORD}
    outputs = [(list(_names(output)), "as_tensors" in output) for output in node["outputs"]]

    def step(values: Json) -> None:
        result = function(*[get(values) for get in by_place], **{name: get(values) for name, get in by_name.items()})
        for (names, is_list), value in zip(outputs, result if len(outputs) > 1 else [result], strict=False):
            values.update(zip(names, value if is_list else [value], strict=False))
        for name in spent:
            del values[name]

    return step


def _ending(program: Json, nodes: list[Json], constants: dict[str, Tensor]) -> tuple[list[str], nn.Linear | None]:
    """The values to ask the graph for, and the layer that makes logits of them, if it shows that."""
    made_by = {name: node for node in nodes for name in _names(node["outputs"])}
    outputs = _outputs(program)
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


def _getter(argument: Json) -> Callable[[Json], Any]:
    """A function from the graph's values to this argument, so that the JSON is read only once."""
    ((kind, content),) = argument.items()
    if kind in ("name", "as_name", "as_device"):
        return operator.itemgetter(DEVICE if kind == "as_device" else content)
    if isinstance(content, dict):
        return _getter(content)
    if isinstance(content, list) and kind != "as_ints":
        parts = [_getter(each if isinstance(each, dict) else {kind[:-1]: each}) for each in content]
        return lambda values: [part(values) for part in parts]
    if kind in ENUMS:
        content = ENUMS[kind][content]
    elif kind in ("as_none", "as_float"):
        content = float(content) if kind == "as_float" else None  # infinity is written as text
    return lambda values: content
