import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax import margin_loss
from capsjax.data import Arrays, AugmentationConfig, Dataset, Preprocessing, load_dataset
from capsjax.data.augmentation import mix
from capsjax.inputs import ImageInput
from capsjax.models import CapsNet
from capsjax.studies.classifier import build_classifier
from capsjax.tasks import Learner
from capsjax.tasks.classification import ClassificationTask, LossConfig
from capsjax.tasks.diagnosis import diagnosis
from capsjax.training import TrainingConfig, train
from capsjax.training.engine import Engine
from experiments.mnist import STUDY
from tests.helpers import TINY, assert_close, digits, everything
from tests.tasks.commands import SHORT

BATCH = {"image": digits()["x_train"][:8, :, :, None], "label": np.arange(8)}
KEYS = jax.random.split(jax.random.key(0), 8)


def classifier(loss=LossConfig(), **options):  # noqa: B008
    model = CapsNet(**TINY | {"fused": False, "convolution": "lax"} | options)
    input = ImageInput(preprocessing=Preprocessing((28, 28, 1)))
    names = tuple(map(str, range(model.classes)))
    kind = ClassificationTask(class_names=names, settings=loss.to_dict())
    return Learner(model, input, kind, reconstruction_weight=loss.reconstruction_weight)


def objective_of(learner):
    return jax.jit(lambda variables, batch: learner.objective(variables, batch, KEYS, 0, ""))


objective, measure = objective_of(classifier()), jax.jit(classifier().measure)


@pytest.fixture(scope="module")
def variables():
    return jax.jit(classifier().init)(jax.random.key(0))


def test_the_loss_is_the_papers_or_the_authors(variables):
    loss, metrics, _ = objective(variables, BATCH)
    assert_close(loss, metrics["margin_loss"] + 0.0005 * metrics["reconstruction_loss"])
    official = objective_of(classifier(LossConfig(average_margin=True)))(variables, BATCH)[0]
    assert_close(20 * official, metrics["margin_loss"] + 0.01 * metrics["reconstruction_loss"])


def test_the_label_picks_the_reconstruction_in_training_only(variables):
    batches = BATCH, BATCH | {"label": BATCH["label"] + 1}
    trained = [objective(variables, x)[1]["reconstruction_loss"] for x in batches]
    tested = [measure(variables, x)["reconstruction_loss"] for x in batches]
    assert (trained[0] != trained[1]).all()
    assert (tested[0] == tested[1]).all()


def test_there_is_no_half_credit_and_none_for_a_tie():
    @jax.jit
    def is_right(scores, targets):
        return ClassificationTask().metrics({"scores": scores}, targets)["accuracy"]

    targets = np.eye(10)[[2, 7]].sum(0)
    assert is_right(0.9 * targets, targets)
    assert not is_right(np.eye(10)[[2, 5]].sum(0), targets)
    assert is_right(np.ones((10, 10)), np.eye(10)).sum() == 1


def test_bfloat16_keeps_float32_parameters_and_nearly_the_same_loss(variables):
    half = classifier(dtype=jnp.bfloat16, fused=True, convolution="auto")
    loss, gradients = jax.jit(jax.value_and_grad(lambda x: objective_of(half)(x, BATCH)[0].mean()))(
        variables
    )
    shapes = jax.eval_shape(half.init, jax.random.key(0))
    assert {x.dtype for x in jax.tree.leaves((shapes, loss, gradients))} == {np.dtype("float32")}
    assert_close(loss, objective(variables, BATCH)[0].mean(), 2e-2)


def test_a_model_stuck_at_chance_is_warned_once(tmp_path, capsys):
    blank = Arrays({"image": np.zeros((40, 28, 28, 1), np.uint8), "label": np.arange(40) % 2})
    task = classifier(classes=2, routing_iters=1).task(Dataset("blank", ("a", "b"), blank, blank))
    train(task, TrainingConfig(steps=120, batch_size=4), tmp_path)
    warnings = capsys.readouterr().err
    assert warnings.count("stuck at chance") == 1
    assert "0.2133" in warnings
    assert "--learning_rate" in warnings
    assert task.diagnose([{"accuracy": 0.7}] * 100) is None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_training_step_lowers_for_accelerators(dtype):
    config = STUDY.request(dtype=dtype, **TINY | SHORT).config
    dataset = load_dataset(config.data)
    engine = Engine(build_classifier(config, dataset).task(dataset), config.training)
    engine.start(engine.initial_state())
    traced = jax.jit(engine.run).trace(*engine.arguments(4))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.convolution" in text
        assert "stablehlo.all_reduce" in text
        assert ("xbf16>" in text) == (dtype == "bfloat16")
        assert "callback" not in text


def test_with_class_weights_the_commonest_answer_is_no_better_than_chance():
    rare = Arrays({"image": BATCH["image"], "label": np.arange(8) // 7})
    task = ClassificationTask(class_names=("a", "b"), class_weights=(4 / 7, 4.0))
    diagnose = diagnosis(task, Dataset("rare", ("a", "b"), rare, rare))
    score = jax.jit(task.metrics)

    def steps_that_answer(answers):
        metrics = score({"scores": np.eye(2)[answers]}, everything(rare)["label"])
        return [{name: float(np.asarray(x).mean()) for name, x in metrics.items()}] * 100

    assert "50.0% right, where guessing gets 50.0%" in diagnose(steps_that_answer(np.zeros(8, int)))
    # This gets fewer right than the commonest answer does, but it finds the rare class.
    assert diagnose(steps_that_answer(np.arange(8) // 5)) is None


def test_mixup_shares_the_loss_between_both_labels(variables):
    config, plain = AugmentationConfig(mixup=1.0), classifier(reconstruction=False)
    learner = Learner(plain.model, plain.input, plain.kind, config)

    @jax.jit
    def in_parts(variables, images, labels):
        keys = jax.vmap(jax.random.split, out_axes=1)(KEYS)[0]
        blends, partners, shares = mix(config, keys, learner.input.seen(images))
        scores = plain.model.apply(variables, plain.preprocessing.normalized(blends)).scores
        return shares, margin_loss(scores, labels), margin_loss(scores, labels[partners])

    shares, own, theirs = jax.device_get(in_parts(variables, BATCH["image"], BATCH["label"]))
    assert 0.1 < shares.mean() < 0.9
    assert_close(objective_of(learner)(variables, BATCH)[0], shares * own + (1 - shares) * theirs)
