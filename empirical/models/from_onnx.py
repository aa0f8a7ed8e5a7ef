"""An `.onnx` file, run by ONNX Runtime."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from empirical.models.from_transformers import FromTransformers
from empirical.models.labels import Labels
from empirical.models.loader import FileLoader, OwnInput
from empirical.models.pretrained_folder import CONFIG
from empirical.models.remembering import digest, remembered
from theory.support.errors import InputError
from theory.support.files import atomic

if TYPE_CHECKING:
    from empirical.models.classifier import Classifier

LARGEST = 2**31 - 2**20  # bytes; one protocol buffer holds no more
SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid")
RESHAPING = ("Identity", "Cast", "Flatten", "Squeeze", "Reshape")


class FromOnnx(FileLoader):
    suffix = ".onnx"

    def identity(self) -> Any:
        return list(map(digest, self._files()))

    def labels(self) -> Labels | None:
        return folder.labels() if (folder := self._exported_from()) else []

    def own_input(self) -> OwnInput:
        return folder.own_input() if (folder := self._exported_from()) else super().own_input()

    def input_shape(self) -> list[int | None]:
        def find() -> list[int | None]:
            return [dim.dim_value if dim.dim_value > 0 else None for dim in self._input(self._read()).shape.dim]

        return remembered(["shape", digest(self.file)], find)

    def keep_in(self, run: Path) -> None:
        with atomic(run / "model.onnx") as partial:
            partial.write_bytes(self._read(with_data=True).SerializeToString())

    def load(self, n_classes: int, device: Any) -> "Classifier":
        classifier = super().load(n_classes, device)
        return replace(classifier, lacks={**classifier.lacks, "gradient": "it needs gradients, and ONNX gives none"})

    def network(self, n_classes: int, device: Any) -> Any:
        model = self._read(with_data=True)

        import onnx
        import torch

        from empirical.models.exported import Exported, linear_layer

        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._input(model).elem_type)
        names, head = _ending(model.graph)
        listed = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in listed)
        try:
            session = onnx_session(model.SerializeToString())
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot load {self.file}: {' '.join(str(error).split())}") from error

        def graph(x: torch.Tensor) -> dict[str, torch.Tensor]:
            values = session.run(names, {session.get_inputs()[0].name: x.detach().cpu().numpy().astype(dtype)})
            return {name: torch.from_numpy(value) for name, value in zip(names, values, strict=True)}

        layer = linear_layer(*(torch.tensor(array) for array in head)) if head else None
        return Exported(graph, self.input_shape(), layer).to(device)

    def _exported_from(self) -> FromTransformers | None:
        """Hugging Face's exporter writes `model.onnx` beside the model's own settings."""
        beside = self.file.name == "model.onnx" and self.file.with_name(CONFIG).is_file()
        if beside and "model_type" in self.file.with_name(CONFIG).read_text(errors="replace"):
            return FromTransformers(str(self.file.absolute().parent))
        return None

    def _files(self) -> list[Path]:
        """Itself, and those that hold its external data."""

        def find() -> list[str]:
            entries = (entry for tensor in self._read().graph.initializer for entry in tensor.external_data)
            return sorted({entry.value for entry in entries if entry.key == "location"})

        files = [self.file.parent / name for name in remembered(["external data", digest(self.file)], find)]
        for file in files:
            if not (file.is_file() and file.resolve().is_relative_to(self.file.resolve().parent)):
                raise InputError(
                    f"{self.file} keeps its weights in {file.name}, which is not beside it. Copy that too."
                )
        return [self.file, *files]

    def _read(self, with_data: bool = False) -> Any:
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise InputError(f"{self.file} needs the onnx extra: pip install onnx onnxruntime")
        import onnx

        if with_data and sum(file.stat().st_size for file in self._files()) > LARGEST:
            raise InputError(f"{self.file} is over 2 GB, which spood does not read. Export it as .pt2.")
        try:
            return onnx.load(self.file, "protobuf", load_external_data=with_data)
        except Exception as error:
            raise InputError(f"{self.file} is no ONNX model, or is damaged ({type(error).__name__}).") from error

    def _input(self, model: Any) -> Any:
        from onnx import TensorProto

        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [each.type.tensor_type for each in model.graph.input if each.name not in constants]
        floats = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
        if len(inputs) != 1 or len(inputs[0].shape.dim) != 4 or inputs[0].elem_type not in floats:
            raise self.wrong_input()
        return inputs[0]


def onnx_session(model: bytes) -> Any:
    """On the CPU, with as many threads as torch has."""
    import onnxruntime
    import torch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores next
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _ending(graph: Any) -> tuple[list[str], tuple[Any, Any] | None]:
    """The values to ask the graph for, and the weight and bias that make logits of them, if it shows those."""
    from onnx.numpy_helper import to_array

    made_by = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def before(name: str, kinds: tuple[str, ...]) -> str:
        return before(made_by[name].input[0], kinds) if name in made_by and made_by[name].op_type in kinds else name

    def constant(name: str) -> Any:
        return to_array(constants[before(name, ("Identity",))])

    def linear(name: str) -> tuple[str, Any, Any]:
        """Raises KeyError unless the value is a product with a constant matrix, plus a constant."""
        node = made_by[name]
        if node.op_type == "Add":
            product, bias = sorted(node.input, key=lambda each: before(each, ("Identity",)) in constants)
            features, weight, own_bias = linear(product)
            return features, weight, own_bias + constant(bias)
        options = {each.name: each.f or each.i for each in node.attribute}
        if node.op_type not in ("Gemm", "MatMul") or options.get("transA") or constant(node.input[1]).ndim != 2:
            raise KeyError(name)
        weight = constant(node.input[1]) * options.get("alpha", 1)
        bias = constant(node.input[2]) * options.get("beta", 1) if any(node.input[2:]) else 0.0
        return node.input[0], weight if options.get("transB") else weight.T, bias

    tensors = [output.name for output in graph.output if output.type.HasField("tensor_type")]
    outputs = ["logits"] if "logits" in tensors else tensors
    ends = {before(name, SQUASHING + RESHAPING) for name in outputs}
    for name in ends:
        with suppress(KeyError):
            features, weight, bias = linear(name)
            if ends <= {name, before(features, RESHAPING)}:  # no other output could be the logits
                return [features], (weight, bias)
    return list(dict.fromkeys(before(name, (*SQUASHING, "Identity")) for name in outputs)), None
