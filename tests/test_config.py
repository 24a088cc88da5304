import json

import pytest

from capsjax.errors import CapsjaxError
from capsjax.studies.published import published_for
from experiments.mnist import STUDY


def workdir(**options):
    return STUDY.request(**options).directory


def test_a_configuration_survives_json():
    config = STUDY.request("official", decoder_sizes=(3, 4)).config
    assert STUDY.config.from_dict(json.loads(json.dumps(config.to_dict()))) == config


def test_flags_override_the_preset_and_unset_ones_do_not():
    training = STUDY.request("paper", epochs=2).config.training
    assert (training.steps, training.epochs, training.schedule) == (None, 2, "exponential")
    assert STUDY.request("official", official=False).config.network.official is False


def test_only_what_defines_a_run_changes_its_directory():
    free = {"steps": 7, "log_every": 1, "checkpoint_every": 2, "eval_examples": 3, "accumulate": 2}
    assert workdir(**free, data_dir="x", offline=True, routing_iters=3) == workdir()
    assert len({workdir(), workdir(seed=1), workdir(routing_iters=1), workdir(preset="paper")}) == 4


def test_a_misspelt_option_gets_a_hint():
    with pytest.raises(CapsjaxError, match="Did you mean routing_iters"):
        STUDY.request(routing_iter=2)


def test_a_run_is_comparable_only_if_it_is_the_papers():
    def published(steps=300_000, dataset="mnist", **options):
        return published_for(STUDY.request(**options), steps, dataset)

    assert published(preset="paper", seed=3)["differences"] == []
    assert published(preset="official")["error"] == 0.0025
    assert published(preset="paper", routing_iters=1)["error"] == 0.0029
    assert published(preset="paper", model="cnn")["differences"] == []
    reasons = published(300, "mnist_sample", conv_channels=16)["differences"]
    assert [reason.partition(":")[0] for reason in reasons] == [
        "a shorter schedule",
        "a smaller or different model",
        "other data",
        "other settings",
    ]
