"""Reads and splits a user's data: anew, as a stored run did, or after the run to start from."""

from collections.abc import Sequence
from typing import NamedTuple

from capsjax.config import Settings
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import Run, load
from capsjax.inference.loading import rebuild
from capsjax.inputs import INPUTS
from capsjax.inputs.vocabularies import Published
from capsjax.models.backbones import BACKBONES, read_tokenizer
from capsjax.recipe import KindsConfig, Recipe
from capsjax.stages import rules, transfer
from capsjax.stages.request import Request
from capsjax.storage.directory import RunDirectory
from capsjax.tasks import TASKS
from capsjax.tasks.preparing import Earlier, OwnData, load_own


class Read(NamedTuple):
    """The data, with their input and task fitted.

    Attributes:
        request: with the settings that were inherited, or told from the data.
        source: the run that a new one starts from, if any.
        has_sibling: whether they were read as by another run of the same study.
        start: what was chosen for text, before it was cut into tokens.
    """

    request: Request[Recipe]
    data: OwnData
    source: Run | None = None
    has_sibling: bool = False
    start: rules.Choice = rules.Choice({})


def read(request: Request[Recipe], sibling: RunDirectory | None = None) -> Read:
    """A new run of a stored study reads and splits the data as its `sibling` there does."""
    if request.stored:
        if "runs" in request.stored:
            raise CapsjaxError(
                f"{request.workdir} holds a study of several runs, and this is one run."
            )
        return Read(request, _data(request, None, RunDirectory(request.directory))[0])
    fitting = request.config.fitting
    if fitting.freeze_stem:
        if not (fitting.init_from or request.config.weights):
            raise CapsjaxError(
                "--freeze_stem keeps trained layers, so it needs --init_from or --backbone."
            )
        request = request.supplying({"backbone_rate": 0.0})
    if source := load(fitting.init_from) if fitting.init_from else None:
        request = request.supplying(transfer.inherited_settings(source))
    if sibling:
        request = request.supplying(_of_the_data(sibling.require_config()["config"]))
    data, start = _data(request, source, sibling)
    kinds = {"task": TASKS.name_of(type(data.kind)), "input": INPUTS.name_of(type(data.input))}
    request = request.supplying({**kinds, "layout": data.layout, **data.account.settings})
    return Read(request, data, source, bool(sibling), start)


def _data(
    request: Request[Recipe], source: Run | None, like: RunDirectory | None
) -> tuple[OwnData, rules.Choice]:
    recipe, earlier, start = request.config, None, rules.Choice({})

    def tokenizer_for(texts: Sequence[str]) -> Settings:
        nonlocal start
        start = rules.start_for_text(request.supplying({"input": "text"}), texts)
        if not (name := start.settings.get("backbone")) or not BACKBONES[name].marks:
            return {}
        file = read_tokenizer(name, request.settled.get("backbone_weights"), recipe.data.is_offline)
        return {"backbone": name, "tokenizer": Published.packed(file)}

    if like:
        run = rebuild(like.require_config(), {})
        earlier = Earlier(like, run.input, run.task, run.config["fold"] == recipe.data.fold)
    data = load_own(
        recipe.data,
        {**recipe.to_dict(), **recipe.kinds.entry_options},
        given=request.examples,
        source=source.input if source else None,
        source_splits=source.splits_of_its_data() if source else None,
        earlier=earlier,
        tokenizer_for=tokenizer_for,
    )
    if earlier and earlier.has_same_splits:
        return data, start
    input = data.input.fitted(
        data.dataset.train, recipe.augmentation, source.input if source else None
    )
    return data._replace(input=input, kind=data.kind.fitted(data.dataset)), start


def _of_the_data(settings: Settings) -> Settings:
    names = [
        x.name for each in (OwnDataConfig(), KindsConfig()) for x, _ in each.options(unchosen=True)
    ]
    return {name: settings[name] for name in names if name in settings}
