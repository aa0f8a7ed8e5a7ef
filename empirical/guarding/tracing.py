"""Preprocessing, network, detector and threshold as one graph, and that graph in the two formats."""

import builtins
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch._export.utils import _disable_aten_to_metadata_assertions
from torch._subclasses import FakeTensor
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from empirical.detectors import Detector, Subject
from empirical.models.modes import temporarily
from empirical.training.inputs import Prepare

INPUT, OUTPUTS = "images", ("logits", "score", "accepted")
COPIES = (torch.ops.aten.alias.default, torch.ops.aten.clone.default, torch.ops.aten.detach.default)


def trace(subject: Subject, detector: Detector, prepare: Prepare, threshold: float, example: Tensor) -> ExportedProgram:
    """What the detector's own `score` does to a batch of any length. `example` holds two stored images."""
    network, limit = detector.network(subject), torch.tensor(threshold, dtype=torch.float64)

    def judge(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = prepare(images)
        out = network.forward(x, detector.taps(network))
        if network is not subject:
            out = replace(out, logits=subject.forward(x).logits)
        score = detector.score(out).double()
        return out.logits.float(), score, score >= limit

    with subject.running(), network.running():
        subject.forward(prepare(example))  # real images show how the networks are to be read
        judge(example)
        with _quietly(), _disable_aten_to_metadata_assertions():  # those would keep unused layers alive
            program = torch.export.export(_Traced(judge), (example,), dynamic_shapes=[{0: Dim("n")}], strict=False)
            return _tidied(program.run_decompositions({}))  # which drops a second backbone's layers past its tap


def as_pt2(program: ExportedProgram) -> bytes:
    """Without the stack traces, which hold paths, and the example, which would be a pickle of two images."""
    for node in program.graph.nodes:
        node.meta = {"val": node.meta.get("val")}
    with temporarily(program, example_inputs=None), _quietly():
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def as_onnx(program: ExportedProgram) -> bytes:
    """Without the exporter's notes, which hold paths."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    with _quietly():
        converted = torch.onnx.export(
            program, input_names=[INPUT], output_names=OUTPUTS, dynamic_shapes=[{0: "n"}], verbose=False
        )
    assert converted
    ClearMetadataAndDocStringPass()(converted.model)
    return converted.model_proto.SerializeToString()


def _tidied(program: ExportedProgram) -> ExportedProgram:
    """Nothing is written in place any more, so a plain copy is needless; and so are tensors that nothing reads."""
    for node in list(program.graph.nodes):
        if node.target in COPIES and not node.kwargs and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            program.graph.erase_node(node)
    inputs = program.graph.find_nodes(op="placeholder")
    for node, spec in list(zip(inputs, program.graph_signature.input_specs, strict=True)):
        if not node.users and spec.target in program.constants:
            program.graph.erase_node(node)
            program.graph_signature.input_specs.remove(spec)
            del program.constants[spec.target]
    program.graph_module.recompile()
    used = {symbol for node in program.graph.nodes for symbol in free_symbols(node.meta.get("val"))}
    for symbol in program.range_constraints.keys() - used:  # or torch.export.load would warn of each
        del program.range_constraints[symbol]
    return program


class _Traced(nn.Module):
    """It owns no tensor, so the program gets only those that are read."""

    def __init__(self, judge: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.judge = judge

    def forward(self, images: Tensor) -> Any:
        plain = len

        def length(value: Sized) -> int:
            """Python's own gives an int, which would fix the batch at the example's length."""
            return value.shape[0] if isinstance(value, FakeTensor) else plain(value)

        with temporarily(builtins, len=length), _FoldingConstants():
            return self.judge(images)


class _FoldingConstants(TorchFunctionMode):
    """Whatever does not depend on the images, such as normalising a bank of features, is computed now and once."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        given = tree_leaves((arguments, options))
        symbolic = any(isinstance(each, FakeTensor | torch.SymInt) for each in given)
        if symbolic or not any(isinstance(each, Tensor) for each in given):
            return function(*arguments, **options or {})
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return function(*arguments, **options or {})


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn of their own internals, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
