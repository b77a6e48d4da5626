"""Making smaller or faster models, which stock TensorFlow runs too."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from . import _files, _native
from ._model import Model, PathLike, from_files, load
from ._tables import names


def _loaded(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def _made(source: Model, files: _files.Files, output: PathLike | None) -> Model:
    model = from_files(files, source._contents.settings)
    if output is not None:
        model.save(output)
    return model


def optimize(
    model: Model | PathLike,
    output: PathLike | None = None,
    *,
    feeds: str | Iterable[str] = (),
    fetches: str | Iterable[str] = (),
    strict_arithmetic: bool = False,
) -> Model:
    """A model of the same format, with an optimized graph. A model that tfgraph itself runs needs no such step.

    Args:
        model: A model, or its path.
        output: Where to save the result, if anywhere.
        feeds: The tensors that will be fed, placeholders aside. Any other may be folded away.
        fetches: The tensors and nodes to keep, besides what signatures need; with neither, those that no node reads.
        strict_arithmetic: Forbids whatever would change how floats are rounded.
    """
    source = _loaded(model)
    graph = _native.optimize(source._contents.session, names(feeds), names(fetches), strict_arithmetic)
    return _made(source, source._contents.files(_files.ASSETS) | {_files.MAIN: graph}, output)


def freeze(
    model: Model | PathLike,
    output: PathLike | None = None,
    *,
    signature: str | None = None,
    feeds: str | Iterable[str] = (),
    fetches: str | Iterable[str] = (),
) -> Model:
    """One optimized GraphDef, with the present values of the variables as constants.

    It has no signatures. Call its `run` with the names that the original's have in `inputs` and `outputs`.

    Args:
        model: A model, or its path.
        output: Where to save the result, if anywhere.
        signature: The one whose tensors are kept; by default the only one, or else `serving_default`.
        feeds: Other tensors that will be fed.
        fetches: The tensors and nodes to keep, in place of the signature's outputs.
    """
    source = _loaded(model)
    fed, fetched = names(feeds), names(fetches)
    if signature is not None or (source.signatures and not fetched):
        usual = next(iter(source.signatures)) if len(source.signatures) == 1 else "serving_default"
        chosen = source.signatures[usual if signature is None else signature]
        fed += [info.name for info in chosen.inputs.values()]
        fetched = fetched or [info.name for info in chosen.outputs.values()]
    return _made(source, {_files.MAIN: _native.freeze(source._contents.session, fed, fetched)}, output)


def quantize(
    model: Model | PathLike,
    output: PathLike | None = None,
    *,
    samples: Iterable[Mapping[str, Any]] = (),
    fetches: str | Iterable[str] = (),
    weights_only: bool = False,
    closeness: float | None = None,
) -> Model:
    """A frozen model with weights of eight bits. A SavedModel keeps its signatures.

    Args:
        model: A model, or its path.
        output: Where to save the result, if anywhere.
        samples: Typical requests, each a dict by signature key or tensor name. The result is measured on them, and the
            logger `tfgraph` tells how close it came. Without any, only what needs none is done.
        fetches: The tensors to keep, besides the outputs of signatures; with neither, those that no node reads.
        weights_only: Rounds only the weights, and computes in floats.
        closeness: Layers stay in floats until every output is this close on the samples, where 1 is equal; by default
            0.995.
    """
    source = _loaded(model)
    requests = [dict(sample) for sample in samples]
    graph, reached = _native.quantize(source._contents.session, requests, names(fetches), weights_only, closeness)
    for name, value in reached.items():
        logging.getLogger("tfgraph").info("closeness of %r: %.5f, on %d samples", name, value, len(requests))
    with _files.as_errors("read the model's extra assets"):
        extras = source._contents.read(["assets.extra"])
    return _made(source, {_files.MAIN: graph, **extras}, output)
