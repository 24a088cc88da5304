"""A flag has an effect or is refused, and a model has its own defaults however it is built."""

import pytest

from capsjax.cli import training as own
from capsjax.errors import CapsjaxError
from capsjax.models import MODELS, NetworkConfig, build_model
from capsjax.stages.planning import with_its_length
from capsjax.training import TrainingConfig, train
from experiments import autoencoder, mnist, multimnist
from tests.helpers import write_files
from tests.own.pictures import class_files
from tests.tasks.commands import refusal
from tests.training.tasks import regression

TEXT, NUMBERS = {"input": "text"}, {"task": "regression"}


@pytest.mark.parametrize(
    ("study", "context", "flag", "value"),
    [
        (mnist, {}, "dropout", 0.3),
        (mnist, {}, "decay_rate", 0.9),
        (mnist, {"schedule": "constant"}, "min_learning_rate", 1e-5),
        (mnist, {}, "elastic_sigma", 2.0),
        (mnist, {}, "spread_steps", 10),
        (mnist, {"model": "matrix"}, "m_plus", 0.8),
        (mnist, {"model": "cnn"}, "class_loss", "spread"),
        (mnist, {"model": "efficient"}, "leaky", True),
        (mnist, {"routing": "uniform"}, "fused", False),
        (mnist, {"model": "capsnet"}, "depth", 2),
        (mnist, {"preset": "best"}, "routing_gain", 2.0),
        (mnist, {"preset": "official"}, "routing_gain", 2.0),
        (mnist, {"dataset": "mnist_sample"}, "data_dir", "somewhere"),
        (autoencoder, {}, "muon", True),
        (autoencoder, {}, "field_stride", 2),
        (autoencoder, {}, "cars", 10),
        (own, NUMBERS, "class_weights", "balanced"),
        (own, NUMBERS, "m_minus", 0.2),
        (own, NUMBERS, "patch_size", (8,)),
        (own, {"task": "segmentation"}, "down_weight", 0.2),
        (own, TEXT, "m_plus", 0.8),
        (own, TEXT, "width", 8),
        (own, TEXT, "image_size", (8,)),
        (own, {"folds": 3}, "test_fraction", 0.2),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_flag_without_effect_is_refused(study, context, flag, value):
    study.STUDY.request(**context).refuse_ignored_flags()
    with pytest.raises(CapsjaxError, match=f"^--{flag} has no effect with"):
        study.STUDY.request(**context, **{flag: value}).refuse_ignored_flags()


def test_the_commands_refuse_before_they_write(command, tmp_path):
    write_files(tmp_path, class_files(prefix="pets/"))
    assert "--dropout has no" in refusal(command, "train", "--data_dir=pets", "--dropout=0.1")
    assert "--dropout has no" in command(mnist.STUDY, "--dataset=mnist_sample", "--dropout=0.1").err
    frozen = ("--data_dir=pets", "--backbone=resnet18", "--freeze_stem", "--muon")
    assert "--muon has no effect" in refusal(command, "train", *frozen)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("study", "given", "model"),
    [
        (mnist, {"depth": 2}, "deep"),
        (mnist, {"backbone": "resnet50"}, "resnet"),
        (own, {"backbone_rate": 0.1}, "resnet"),
        (own, {"width": 8}, "deep"),
        (own, {"width": 8, "task": "segmentation"}, "caps_unet"),
        (multimnist, {"width": 8, "baseline": "deep_cnn"}, "capsnet"),
    ],
)
def test_a_flag_that_only_one_model_has_chooses_it(study, given, model):
    request = study.STUDY.request(**given)
    request.refuse_ignored_flags()
    assert request.config == study.STUDY.request(**given, model=model).config


def test_a_study_loads_its_backbone_or_refuses(command):
    flags = ("--dataset=mnist_sample", "--model=resnet_cnn", "--backbone_weights=MISSING")
    outcome = command(mnist.STUDY, *flags)
    assert outcome.status == 1 and "MISSING" in outcome.err and "accuracy" not in outcome.out


@pytest.mark.parametrize("model", MODELS.names())
def test_a_network_has_its_models_defaults_however_it_is_made(model):
    commanded = mnist.STUDY.request("paper", model=model).config.network
    assert NetworkConfig(model=model) == NetworkConfig().override(model=model) == commanded
    assert commanded.override(model="capsnet") == NetworkConfig()


def test_an_explicit_option_wins_over_them():
    configs = NetworkConfig("matrix"), NetworkConfig(model="matrix", routing="dynamic")
    assert [build_model(x, (28, 28, 1), 10).routing for x in configs] == ["em", "dynamic"]


@pytest.mark.parametrize(("steps", "spread"), [(300, 300), (6000, 1000), (300_000, 50_000)])
def test_the_spread_losss_margin_has_risen_by_the_end_of_any_run(steps, spread):
    request, dataset = mnist.STUDY.request("paper", model="matrix", steps=steps), regression()
    assert with_its_length(request, dataset).config.loss.spread_steps == spread


@pytest.mark.parametrize(("schedule", "steps"), [("constant", 2), ("cosine", 16)])
def test_patience_lets_a_cosine_schedule_cool_first(tmp_path, schedule, steps):
    task = regression(measure=lambda variables, batch: {"loss": batch[1] ** 2})
    config = TrainingConfig(20, batch_size=8, schedule=schedule, patience=1, checkpoint_every=1)
    assert train(task, config, tmp_path / "run").result["steps"] == steps
