"""Pretrained ResNets give timm's features, and a run on one needs its weights only once."""

import http.server
import json
import shutil
import threading
import types

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.models import MODELS, NetworkConfig, build_model
from capsjax.models.backbones import BACKBONES, read_weights
from capsjax.models.residual import RESNETS, ResNet, as_variables
from tests.helpers import assert_close, assert_identical, write_files
from tests.own.pictures import class_files
from tests.tasks.commands import refusal, result_of, succeed
from tests.tasks.timm_features import EVERY, IMAGES, RECORD, random_tensors

TIMM = json.loads(RECORD.read_text())
TRAIN = ("train", "--data_dir=d", "--workdir=run", "--backbone=resnet18", "--backbone_side=32")
TRAIN += ("--batch_size=4", "--nofigures")


def features(kind, variables):
    return np.ravel(jax.jit(ResNet(kind).apply)(variables, IMAGES))[::EVERY]


@pytest.mark.parametrize("kind", RESNETS)
def test_the_features_are_timms(kind):
    variables = as_variables(random_tensors(TIMM[kind]["shapes"]))
    assert_close(features(kind, variables), np.array(TIMM[kind]["random"]), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", RESNETS)
def test_so_are_those_of_the_hubs_weights(kind, from_the_hub):
    variables = from_the_hub(read_weights, kind)
    assert_close(features(kind, variables), np.array(TIMM[kind]["pretrained"]), 1e-4)


def given_to_the_resnet(network, images):
    seen = []

    def record(call, arguments, keywords, context):
        if isinstance(context.module, ResNet):
            seen.append(arguments[0])
            return arguments[0]
        return call(*arguments, **keywords)

    def start(images):
        build_model(network, images.shape[1:], 2).init(jax.random.key(0), images)
        return seen[0]

    with nn.intercept_methods(record):
        return jax.jit(start)(images)


@pytest.mark.parametrize(("model", "channels"), [("resnet", 3), ("resnet_cnn", 1)])
def test_a_backbone_prepares_pixels_as_its_weights_expect(model, channels):
    images = np.random.default_rng(0).random((1, 12, 16, channels), np.float32)

    def enlarged(kernel):
        planes = [Image.fromarray(x).resize((32, 24), kernel) for x in images[0].transpose(2, 0, 1)]
        return np.broadcast_to(np.dstack(planes), (1, 24, 32, 3))

    network = NetworkConfig(model=model).override(backbone_side=32, reconstruction=False)
    expected = (enlarged(Image.Resampling.BICUBIC) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_close(given_to_the_resnet(network, images), expected)
    plain = network.override(backbone_preprocessing="data")
    assert_close(given_to_the_resnet(plain, images), enlarged(Image.Resampling.BILINEAR))
    own, other = (MODELS.spec(model).weights(x.to_dict()) for x in (network, plain))
    assert own.normalises and not other.normalises
    assert BACKBONES["resnet18"].revision in own.name


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback that has one small file, at the pinned revision alone."""
    _, repository, revision, _ = BACKBONES["resnet18"]
    contents = safetensors.numpy.save({"bn1.bias": np.arange(64, dtype=np.float32)})
    state = types.SimpleNamespace(status=200, sent=len(contents))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_pinned = self.path == f"/{repository}/resolve/{revision}/model.safetensors"
            self.send_response(state.status if is_pinned else 404)
            self.send_header("Content-Length", str(len(contents)))
            self.send_header("X-Repo-Commit", revision)
            self.send_header("ETag", '"weights"')
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(contents[: state.sent])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.server = server
        yield state
        server.shutdown()


def why_not_fetched():
    with pytest.raises(CapsjaxError) as caught:
        read_weights("resnet18", None, offline=False)
    cause, _ = str(caught.value).splitlines()
    return cause


def test_a_cut_download_is_named_and_the_next_one_is_whole_and_kept(hub):
    whole, hub.sent = hub.sent, 100
    assert "the download was cut" in why_not_fetched()
    hub.sent = whole
    for offline in (False, True):
        variables = read_weights("resnet18", None, offline)
        np.testing.assert_array_equal(variables["params"]["bn1"]["bias"], np.arange(64))


def test_each_other_failure_to_fetch_has_its_own_cause(hub, tmp_path):
    (tmp_path / "cache").write_text("a file, as permissions would not stop root")
    assert "cache cannot be written" in (cause := why_not_fetched()) and str(tmp_path) in cause
    (tmp_path / "cache").unlink()
    for hub.status in (403, 404, 503):
        assert f"answered with status {hub.status}" in why_not_fetched()
    hub.server.shutdown()
    hub.server.server_close()
    assert "the hub cannot be reached" in why_not_fetched()


@pytest.fixture
def tensors(tmp_path, monkeypatch):
    """Weights for a ResNet-18 that is cut off after its first block, as the whole starts slowly."""
    monkeypatch.setitem(RESNETS, "resnet18", ((1,), (3, 3)))
    write_files(tmp_path, class_files(prefix="d/"))
    shapes, kept = TIMM["resnet18"]["shapes"], ("conv1", "bn1", "layer1.0")
    found = random_tensors({name: x for name, x in shapes.items() if name.startswith(kept)})
    write_files(tmp_path, {"weights/model.safetensors": safetensors.numpy.save(found)})
    return found


def test_absent_or_wrong_weights_are_explained(command, tensors, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    assert "downloads are switched off" in refusal(command, *TRAIN)
    assert "Cannot read the weights" in refusal(command, *TRAIN, "--backbone_weights=d")
    del tensors["bn1.bias"]
    safetensors.numpy.save_file(tensors, "other")
    assert "another network" in refusal(command, *TRAIN, "--backbone_weights=other")


@pytest.mark.slow
def test_a_frozen_backbone_stays_and_the_run_resumes_without_its_file(command, tensors):
    flags = (*TRAIN, "--backbone_weights=weights", "--freeze_stem")
    succeed(command, *flags, "--steps=1")
    shutil.rmtree("weights")
    assert "Resuming" in succeed(command, *flags, "--steps=2").out
    assert_identical(
        {k: x["backbone"] for k, x in load("run").variables.items()}, as_variables(tensors)
    )
    assert "resnet18" in result_of("run")["pretrained"]


@pytest.mark.slow
def test_a_fine_tuned_backbone_moves_at_its_share_of_the_rate(command, tensors):
    rates = ("--learning_rate=0.01", "--backbone_rate=0.1", "--warmup_steps=0", "--steps=1")
    succeed(command, *TRAIN, "--backbone_weights=weights", *rates)
    before, after = as_variables(tensors)["params"], load("run").variables["params"]["backbone"]
    moved = np.abs(after["conv1"]["kernel"] - before["conv1"]["kernel"]).max()
    assert moved == pytest.approx(0.001, 0.01)  # Adam's first step is its rate
