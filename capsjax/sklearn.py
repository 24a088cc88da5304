"""`capsjax.fit` as scikit-learn's estimators, for pipelines, searches and cross-validation."""

import numbers
from typing import Any, Self

import numpy as np

from capsjax.errors import import_extra
from capsjax.fitting import fit
from capsjax.recipe import Recipe
from capsjax.tasks.classification import presence

import_extra("sklearn", "capsjax.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import multiclass, validation  # noqa: E402

__all__ = ["CapsuleClassifier", "CapsuleRegressor"]

_FEWEST_TO_HOLD_SOME_OUT = 100


class _CapsuleEstimator(BaseEstimator):
    """`X` is anything that `capsjax.fit` takes as a sequence. Two axes are a table of features.

    Args:
        steps, model, batch_size, learning_rate: by default they are chosen from the data.
        validation_fraction: the share that is held out, to choose the checkpoint and to calibrate.
            By default a tenth, or none of fewer than 100 examples. No test split is held out.
        random_state: seeds the weights, the order and that split.
        verbose: whether to print what is chosen, and the progress.
        settings: any others of a `Recipe`. They too are parameters, which a search can set.

    Attributes:
        run_: the trained `Run`.
    """

    def __init__(
        self,
        *,
        steps: int | None = None,
        model: str | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation_fraction: float | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        **settings: Any,
    ) -> None:
        self.steps = steps
        self.model = model
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._settings

    def set_params(self, **params: Any) -> Self:
        known = {"preset", *(field.name for field, _ in Recipe().options(unchosen=True))}
        others = (params.keys() & {*known, *self._settings}) - {*self._get_param_names()}
        self._settings = self._settings | {name: params.pop(name) for name in others}
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def _fit(self, examples: Any, labels: np.ndarray, groups: Any, task: str) -> None:
        settings = {name: x for name, x in self.get_params().items() if x is not None}
        if "workdir" in settings:
            raise ValueError("Clones would share a `workdir`. Call `run_.save(path)` after `fit`.")
        seed, verbose = settings.pop("random_state", None), settings.pop("verbose", False)
        if not isinstance(seed, numbers.Integral):
            seed = validation.check_random_state(seed).randint(2**31 - 1)
        share = 0.1 if len(labels) >= _FEWEST_TO_HOLD_SOME_OUT else 0.0
        own = {"task": task, "seed": seed, "split_seed": seed}
        own |= {"validation_fraction": share, "test_fraction": 0.0}
        is_table = isinstance(examples, np.ndarray) and examples.ndim == 2
        if is_table and not {"input", "layout", "model"} & settings.keys():
            own["input"] = "table"
        self.run_ = fit(examples, labels, groups=groups, quiet=not verbose, **own | settings)

    def _predict(self, X: Any) -> Any:
        validation.check_is_fitted(self)
        return self.run_.predict(self._checked(X, reset=False))

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Numbers get scikit-learn's checks. Texts, files and pictures are left to ours."""
        if not _are_numbers(X):
            return X
        options = {"ensure_all_finite": "allow-nan", "allow_nd": True}
        options["ensure_min_samples"] = 2 if reset else 1
        if not reset and self.run_.details["input"] == "image" and np.ndim(X) > 2:
            return validation.check_array(X, **options)  # they may have another size
        return validation.validate_data(self, X, reset=reset, **options)


class CapsuleClassifier(ClassifierMixin, _CapsuleEstimator):
    """A classifier, whose `y` has a label for each example or a row of zeros and ones."""

    __doc__ = f"{__doc__}\n\n    {_CapsuleEstimator.__doc__}"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` keep a patient's examples together in the validation split."""
        X, y = self._checked(X, reset=True), _targets(X, y, None)
        multiclass.check_classification_targets(y)
        self.is_multi_label_ = multiclass.is_multilabel(y)
        if self.is_multi_label_:
            self.classes_, labels = np.arange(y.shape[1]), y.astype(np.uint8)
        else:
            y = validation.column_or_1d(y, warn=True)
            self.classes_, labels = np.unique(y, return_inverse=True)
        self._fit(X, labels, groups, "classification")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each example's label, or its row of zeros and ones."""
        answer = self._predict(X)
        if not self.is_multi_label_:
            return self.classes_[answer.names]
        return presence(answer.labels, len(self.classes_)).astype(int)

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[N, classes]`, in the order of `classes_`."""
        return self._predict(X).probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class CapsuleRegressor(RegressorMixin, _CapsuleEstimator):
    """A regressor, whose `y` has a number for each example or a row of them."""

    __doc__ = f"{__doc__}\n\n    {_CapsuleEstimator.__doc__}"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` keep a patient's examples together in the validation split."""
        X, y = self._checked(X, reset=True), _targets(X, y, np.float64)
        self._fit(X, y, groups, "regression")
        self.target_shape_ = y.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The numbers, with the axes that `y` had."""
        return self._predict(X)["values"].reshape(-1, *self.target_shape_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _targets(X: Any, y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = validation.check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    validation.check_consistent_length(X, y)
    return y


def _are_numbers(X: Any) -> bool:
    """Whether `X` is meant as one array, however faulty."""
    if hasattr(X, "dtypes") and X.ndim == 2:
        return all(kind.kind in "biufc" for kind in X.dtypes)
    if not isinstance(X, list | tuple):
        return getattr(X, "ndim", None) != 1 or X.dtype.kind not in "OUS"
    are_rows = all(isinstance(x, list | tuple | np.ndarray | numbers.Number) for x in X)
    return are_rows and len({np.shape(x) for x in X}) <= 1
