"""Networks that come whole: `.onnx` and `.pt2` files, and modules in memory."""

import copy
import json
import pickle
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import toy
from saved_models import audit, logits_of, pictures_of, save_vit
from torch import nn

import empirical
from empirical.models.filling import trained
from empirical.store.run import open_run
from theory.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
TOLD = {"classes": ("c0", "c1"), "mean": (0.5,), "std": (0.25,)}
DETECTORS = ("energy", "odin", "knn", "vim", "gram")
CPU, ANY_BATCH = torch.device("cpu"), ({0: torch.export.Dim("n")},)


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 3, 1, 2)


def network(classes=2, seed=0):
    torch.manual_seed(seed)
    return toy.net(classes).eval()


@pytest.fixture(scope="module")
def x(toy_manifest):
    pixels = torch.tensor(np.stack(pictures_of(toy_manifest))).permute(0, 3, 1, 2)
    return (pixels / 255 - 0.5) / 0.25


def close(run, expected):
    torch.testing.assert_close(logits_of(run), torch.as_tensor(expected).detach(), rtol=0, atol=1e-5)


def test_onnx_gives_the_runtimes_logits_and_its_run_outlives_the_files(toy_manifest, tmp_path, x):
    file = tmp_path / "net.onnx"
    torch.onnx.export(network(), (x[:2],), file, dynamic_shapes=ANY_BATCH, external_data=True, verbose=False)
    run = audit(toy_manifest, tmp_path, model=file, detectors=DETECTORS, **TOLD)
    session = onnxruntime.InferenceSession(file)
    close(run, session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])
    ruled_out = run.evaluation["ruled_out"]
    assert list(ruled_out) == ["odin", "gram"] and "ONNX gives none" in ruled_out["odin"]
    in_torch = audit(toy_manifest, tmp_path, model=network(), detectors=("knn",), input_size=toy.SIDE, **TOLD)
    np.testing.assert_allclose(run.test.scores("knn"), in_torch.test.scores("knn"), atol=1e-4)

    data = tmp_path / "net.onnx.data"
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert audit(toy_manifest, tmp_path, model=file, **TOLD).path != run.path
    data.unlink()
    with pytest.raises(InputError, match="not beside it"):
        audit(toy_manifest, tmp_path, model=file, **TOLD)
    file.unlink()
    (verdict,) = empirical.detect(run, [toy_manifest.with_name("220.png")], ["knn"])
    assert verdict.score == pytest.approx(run.test.scores("knn")[0], abs=1e-4)


def write_keras_like(file, weight, bias, batch, last="MatMul"):
    """Channels last, a product and a sum for the head, and a softmax."""
    make, value, arrays = onnx.helper.make_node, onnx.helper.make_tensor_value_info, {"w": weight, "b": bias}
    nodes = [make("Flatten", ["x"], ["f"]), make("MatMul", ["f", "w"], ["p"]), make("Add", ["b", "p"], ["z"])]
    nodes += [make("Identity" if last == "MatMul" else last, ["z"], ["y"]), make("Softmax", ["y"], ["out"])]
    constants = [onnx.numpy_helper.from_array(array.numpy(), name) for name, array in arrays.items()]
    ends = [value("x", 1, [batch, toy.SIDE, toy.SIDE, 3])], [value("out", 1, [batch, len(bias)])]
    graph = onnx.helper.make_graph(nodes, "net", *ends, constants)
    onnx.save(onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)]), file)


@pytest.mark.parametrize("batch", [1, 7, "n"])
def test_onnx_with_channels_last_a_fixed_batch_and_a_softmax(toy_manifest, tmp_path, x, batch):
    weight, bias = torch.randn(3 * toy.SIDE**2, 5) / 100, torch.randn(5)
    write_keras_like(tmp_path / "net.onnx", weight, bias, batch)
    run = audit(toy_manifest, tmp_path, model=tmp_path / "net.onnx", **TOLD | {"classes": ("c0=4", "c1=1")})
    close(run, (x.permute(0, 2, 3, 1).flatten(1) @ weight + bias)[:, [1, 4]])
    assert run.data.classes == ["c1", "c0"] and empirical.detect(run, [toy_manifest.with_name("0.png")])


def test_onnx_that_shows_no_head_rules_out_the_feature_detectors(toy_manifest, tmp_path, x):
    weight, bias, file = torch.randn(3 * toy.SIDE**2, 2) / 100, torch.randn(2), tmp_path / "net.onnx"
    write_keras_like(file, weight, bias, "n", last="Neg")
    run = audit(toy_manifest, tmp_path, model=file, detectors=("energy", "knn"), **TOLD)
    close(run, -(x.permute(0, 2, 3, 1).flatten(1) @ weight + bias))
    assert "no linear layer" in run.evaluation["ruled_out"]["knn"]
    with pytest.raises(InputError, match="takes images of 12 x 12 x 3, not 16 x 16 x 3"):
        audit(toy_manifest, tmp_path, model=file, input_size=16, **TOLD)
    with pytest.raises(InputError, match="--mean, --std"):
        audit(toy_manifest, tmp_path, model=file, classes=TOLD["classes"])
    with pytest.raises(InputError, match="audited, but not trained"):
        empirical.run(toy.settings(toy_manifest, model=file, weights=None), tmp_path)


def test_onnx_beside_its_hugging_face_settings_needs_no_flags(toy_manifest, tmp_path):
    save_vit(tmp_path)
    write_keras_like(tmp_path / "model.onnx", torch.randn(3 * toy.SIDE**2, 2), torch.randn(2), "n")
    run = audit(toy_manifest, tmp_path / "runs", model=tmp_path / "model.onnx")
    assert (run.data.classes, run.preprocessing.mean) == (["c1", "c0"], (0.3,) * 3)


@pytest.fixture(scope="module")
def program(tmp_path_factory, x):
    file = tmp_path_factory.mktemp("pt2") / "net.pt2"
    model = nn.Sequential(ChannelsLast(), network(), nn.Softmax(1))
    torch.export.save(torch.export.export(model, (x[:7].permute(0, 2, 3, 1),)), file)
    return file


def test_pt2_gives_the_scores_of_the_network_that_it_was_made_from(toy_manifest, tmp_path, program, x):
    run = audit(toy_manifest, tmp_path, model=program, detectors=DETECTORS, **TOLD)
    close(run, network()(x))
    assert list(run.evaluation["ruled_out"]) == ["gram"]
    in_torch = audit(toy_manifest, tmp_path, model=network(), detectors=DETECTORS, input_size=toy.SIDE, **TOLD)
    for name in "odin", "knn":
        np.testing.assert_allclose(run.test.scores(name), in_torch.test.scores(name), atol=1e-4)
    assert empirical.detect(run, [toy_manifest.with_name("0.png")])


def test_pt2_gives_what_torch_gives_for_a_transformer(tmp_path):
    model, x = timm.create_model("test_vit", img_size=32, num_classes=3).eval(), torch.randn(5, 3, 32, 32)
    torch.export.save(torch.export.export(model, (x[:2],), dynamic_shapes=ANY_BATCH), tmp_path / "vit.pt2")
    ours = trained(str(tmp_path / "vit.pt2"), "own", 3, CPU).model
    torch.testing.assert_close(ours(x), torch.export.load(tmp_path / "vit.pt2").module()(x))


def test_a_decomposed_program_still_shows_its_head(tmp_path, x):
    torch.export.save(torch.export.export(network(), (x[:2],)).run_decompositions(), tmp_path / "net.pt2")
    ours = trained(str(tmp_path / "net.pt2"), "own", 2, CPU).model
    assert torch.equal(ours.head.weight, network()[-1].weight)
    torch.testing.assert_close(ours(x[:3]), network()(x[:3]))


def test_nothing_in_a_pt2_file_is_unpickled_or_evaluated(program, tmp_path):
    mark = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return open, (str(mark), "w")

    def loaded(ending, change):
        with zipfile.ZipFile(program) as old, zipfile.ZipFile(tmp_path / "new.pt2", "w") as new:
            for name in old.namelist():
                new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))
        return trained(str(tmp_path / "new.pt2"), "own", 2, CPU).model(torch.zeros(1, 3, toy.SIDE, toy.SIDE))

    guard = {"guards_code": [f"open({str(mark)!r}, 'w')"]}
    assert loaded("model.pt", lambda _: pickle.dumps(Payload())).shape == (1, 2)
    assert loaded("model.json", lambda text: json.dumps(json.loads(text) | guard)).shape == (1, 2)
    with pytest.raises(InputError, match="never unpickled"):
        loaded("config.json", lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true'))
    for target in b"torch.load", b"torch.ops.aten.from_file.default":
        with pytest.raises(InputError, match="never run"):
            loaded("model.json", lambda text, target=target: text.replace(b"torch.ops.aten.relu.default", target))
    assert not mark.exists()


@pytest.mark.parametrize("name", ["net.onnx", "net.pt2"])
def test_a_missing_or_damaged_file_is_one_message(toy_manifest, tmp_path, name):
    with pytest.raises(InputError, match="There is no file"):
        audit(toy_manifest, tmp_path, model=tmp_path / name, **TOLD)
    (tmp_path / name).write_text("not a model")
    with pytest.raises(InputError, match=f"{name} is no"):
        audit(toy_manifest, tmp_path, model=tmp_path / name, **TOLD)


def test_a_module_in_memory_is_known_by_its_weights_and_what_it_does(toy_manifest, tmp_path, x):
    def audited(model, **changes):
        return audit(toy_manifest, tmp_path, model=model, input_size=toy.SIDE, **TOLD | changes)

    model, image = network().train(), [toy_manifest.with_name("0.png")]
    run = audited(model)
    assert model.training and audited(copy.deepcopy(model)).path == run.path
    close(run, model.eval()(x))
    hooked = copy.deepcopy(model)
    hooked.register_forward_hook(lambda layer, inputs, logits: 2 * logits)
    close(audited(hooked), 2 * model(x))
    close(audited(network(seed=1)), network(seed=1)(x))
    wide = network(classes=4)
    close(audited(wide, classes=("c0=0", "c1=3")), wide(x)[:, [0, 3]])

    assert empirical.detect(open_run(run.path), image, model=model)
    assert "knn" in empirical.add_detectors([run], ["knn"], model=model)[0].detectors
    with pytest.raises(InputError, match="give it again as `model=`"):
        empirical.detect(open_run(run.path), image)
    with pytest.raises(InputError, match="not the network"):
        empirical.detect(run, image, model=network(seed=1))
