"""Loading, calling and saving models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from . import _files, _native, _tables
from ._errors import Code, Error
from ._files import Files
from ._tables import ScoreOptions, names

if TYPE_CHECKING:
    from typing_extensions import Unpack

Array = NDArray[Any]
PathLike = str | os.PathLike[str]


class TensorInfo(NamedTuple):
    """An input or an output of a signature."""

    name: str
    """The tensor's name in the graph."""
    dtype: np.dtype[Any] | None
    """The dtype of its arrays: `object` for strings, `float32` for bfloat16, and None if no array holds it."""
    shape: tuple[int | None, ...] | None
    """None stands for any size, or for any rank."""


class Settings(NamedTuple):
    """The arguments of `load` that stay with a model."""

    tags: list[str] | None
    threads: int | None
    timeout: float | None
    memory_limit: int | None
    optimize: bool
    strict_arithmetic: bool
    precision: str
    allow_read: list[str]
    allow_write: list[str]


class Signature:
    """One way to call a model.

    Attributes:
        inputs: What it takes, by key.
        outputs: What it gives, by key.
    """

    __module__ = "tfgraph"

    def __init__(self, model: Model, key: str, inputs: dict[str, TensorInfo], outputs: dict[str, TensorInfo]) -> None:
        # Not the model itself: without a cycle, its memory is freed as soon as nothing uses it.
        self._contents, self._key, self._call = model._contents, key, model._contents.session.call
        self.inputs: Mapping[str, TensorInfo] = MappingProxyType(inputs)
        self.outputs: Mapping[str, TensorInfo] = MappingProxyType(outputs)

    def __call__(self, /, *only: Any, **inputs: Any) -> dict[str, Array]:
        """Computes all outputs from the inputs, which go by key. A signature with one input also takes it by position.

        A value is an array, or anything that NumPy makes one of; strings are `str` or `bytes`. Floats are rounded to the
        input's dtype, and any other conversion must keep every value. Strings come back as object arrays of `bytes`.
        """
        if only:
            if inputs or len(only) > 1 or len(self.inputs) != 1:
                raise Error(Code.INVALID_ARGUMENT, f"give the inputs by key; they are {list(self.inputs)}")
            inputs = dict(zip(self.inputs, only, strict=True))
        return self._call(self._key, inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _signature_of, (Model(self._contents), self._key)

    def __repr__(self) -> str:
        def listed(side: Mapping[str, TensorInfo]) -> str:
            return ", ".join(f"{key}: {info.dtype} {info.shape}" for key, info in side.items())

        return f"<tfgraph.Signature {self._key}({listed(self.inputs)}) -> {listed(self.outputs)}>"


class _Signatures(dict[str, Signature]):
    def __missing__(self, key: str) -> Signature:
        raise _NoSignature(Code.NOT_FOUND, f"there is no signature {key!r}; the choices are {list(self)}")


class _NoSignature(Error, KeyError):
    """Both what the package raises and what a mapping does."""


class Model:
    """A model that is ready to run, from any number of threads. `load` makes one.

    It works on in a forked process. A pickle of it holds all that it needs, with the present values of its variables.

    Attributes:
        signatures: The ways to call it, by key. Most SavedModels have one, `serving_default`; a GraphDef has none.
    """

    __module__ = "tfgraph"

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

        def described(side: _native.Side) -> dict[str, TensorInfo]:
            return {
                key: TensorInfo(name, dtype, None if shape is None else tuple(shape))
                for key, (name, dtype, shape) in side.items()
            }

        self.signatures: Mapping[str, Signature] = _Signatures(
            (key, Signature(self, key, described(inputs), described(outputs)))
            for key, (inputs, outputs) in contents.session.signatures().items()
        )

    @property
    def threads(self) -> int:
        """How many threads work on a run."""
        return self._contents.session.threads

    @overload
    def run(self, fetches: str, feeds: Mapping[str, Any] | None = None, *, targets: Iterable[str] = ()) -> Array: ...  # type: ignore[overload-overlap]
    @overload
    def run(
        self, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None, *, targets: Iterable[str] = ()
    ) -> list[Array]: ...
    @overload
    def run(
        self, fetches: Mapping[str, str], feeds: Mapping[str, Any] | None = None, *, targets: Iterable[str] = ()
    ) -> dict[str, Array]: ...
    def run(self, fetches: Any, feeds: Mapping[str, Any] | None = None, *, targets: Iterable[str] = ()) -> Any:
        """Computes any tensors of the graph. A name is `node` or `node:port`.

        Args:
            fetches: A name, a list of names or a dict of names; the result has the same form. A node that has no
                outputs is run, and gives None.
            feeds: Values by name, converted as in calling a `Signature`.
            targets: Nodes to run for their effects.
        """
        run, fed, nodes = self._contents.session.run, list(feeds.items()) if feeds else [], names(targets)
        if isinstance(fetches, str):
            return run([fetches], fed, nodes)[0]
        if isinstance(fetches, Mapping):
            return dict(zip(fetches, run(list(fetches.values()), fed, nodes), strict=True))
        return run(list(fetches), fed, nodes)

    def score(self, table: Any, **options: Unpack[ScoreOptions]) -> Any:
        """Runs the model on every row, and gives the rows in their order with a column for each output.

        Columns meet inputs, or the features of the Examples that an input takes, by name. Lists fill vectors.

        Args:
            table: Anything with `__arrow_c_stream__`. A table or batch of pyarrow, or a DataFrame of pandas or Polars,
                gives one of its own kind. A `pyarrow.RecordBatchReader` gives another, which scores as it is read.
                Anything else, such as a DuckDB relation, gives a `pyarrow.Table`, or without pyarrow a `Table`.
            options: See `ScoreOptions`.

        Raises:
            Error: For a bad cell, it names the row, the column and the value.
        """
        return _tables.score(self._contents.session, table, _tables.choices(options))

    def save(self, path: PathLike) -> None:
        """Writes the model whole or not at all: a SavedModel as a folder, with the present values of its variables.

        Any other model is one file, without variables, in protobuf's text format if the name ends in `.pbtxt`.
        """
        session = self._contents.session
        with _files.as_errors(f"write {path}"):
            if session.is_saved_model:
                _files.write_folder(Path(path), self._contents.files(_files.ASSETS))
            else:
                _files.write_file(Path(path), session.encode(Path(path).suffix in (".pbtxt", ".textproto", ".txtpb")))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_files, (self._contents.files(_files.ASSETS[:1]), self._contents.settings)

    def __repr__(self) -> str:
        return f"<tfgraph.Model with the signatures {list(self.signatures)}>"


class Contents(NamedTuple):
    """A session, and what it takes to make another like it."""

    session: _native.Session
    settings: Settings
    scratch: Path
    # The files beside its graph: their content, or where they lie and how they were when it was loaded.
    stored: Mapping[str, bytes | tuple[Path, tuple[int, int]]]

    def files(self, assets: Iterable[str]) -> Files:
        with _files.as_errors("gather the model's files"):
            return {_files.MAIN: self.session.encode(False), **self._variables(), **self.read(assets)}

    def read(self, parts: Iterable[str]) -> Files:
        files, wanted = {}, set(parts)
        for name, stored in self.stored.items():
            if name.split("/")[0] not in wanted:
                continue
            if isinstance(stored, bytes):
                files[name] = stored
                continue
            path, stamp = stored
            files[name] = path.read_bytes()
            if _files.stamp(path) != stamp:
                raise Error(Code.FAILED_PRECONDITION, f"{path} has changed since the model was loaded")
        return files

    def _variables(self) -> Files:
        # A model's saver may be unable to run, so it is left alone for as long as the files are sure to be right.
        if not self.session.has_run or not self.session.has_state:
            try:
                return self.read([_files.VARIABLES])
            except (Error, OSError):
                pass
        with _files.folder_within(self.scratch) as folder:
            (folder / _files.VARIABLES).mkdir()
            self.session.save_checkpoint(folder / _files.VARIABLES / "variables")
            return {name: (folder / name).read_bytes() for name in _files.list_files(folder, _files.VARIABLES)}


def _signature_of(model: Model, key: str) -> Signature:
    return model.signatures[key]


def from_files(files: Files, settings: Settings) -> Model:
    scratch = _files.name_scratch()
    session = _native.Session.from_files(files, settings, scratch)
    return Model(Contents(session, settings, scratch, {name: it for name, it in files.items() if name != _files.MAIN}))


def load(
    path: PathLike,
    *,
    tags: str | Iterable[str] | None = None,
    checkpoint: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    memory_limit: int | None = None,
    optimize: bool = True,
    strict_arithmetic: bool = False,
    precision: Literal["full", "bf16"] = "full",
    allow_read: PathLike | Iterable[PathLike] = (),
    allow_write: PathLike | Iterable[PathLike] = (),
) -> Model:
    """Reads a model, restores its variables and fills its tables.

    Args:
        path: A SavedModel's folder, a MetaGraphDef, or a GraphDef in binary or text.
        tags: Those of the SavedModel's graph to use; by default `serve`.
        checkpoint: The prefix of a checkpoint to take the variables from.
        threads: How many work on a run; by default one for each core.
        timeout: The seconds after which a run fails with `DEADLINE_EXCEEDED`.
        memory_limit: The most bytes that variables, packed weights, tables and computed tensors may take.
        optimize: Whether the graph is optimized before it runs.
        strict_arithmetic: Forbids whatever would change how floats are rounded.
        precision: With `bf16`, the weights of dense layers and convolutions are rounded, which is faster.
        allow_read: Folders under which the graph may read files, besides its own.
        allow_write: Folders under which the graph may read and write files.
    """
    for name, number in (("threads", threads), ("memory_limit", memory_limit)):
        if number is not None and number < 1:
            raise Error(Code.INVALID_ARGUMENT, f"{name} must be at least 1, but is {number}")
    tag_list = None if tags is None else names(tags)
    readable, writable = _absolute(allow_read), _absolute(allow_write)
    settings = Settings(
        tag_list, threads, timeout, memory_limit, optimize, strict_arithmetic, precision, readable, writable
    )

    # Absolute, so that the model outlasts a change of the working directory. A URI is left as it is.
    place = os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(path)
    prefix = None if checkpoint is None else Path(os.path.abspath(checkpoint))
    scratch = _files.name_scratch()
    session = _native.Session.open(place, prefix, settings, scratch)

    folder = session.folder or Path()
    with _files.as_errors(f"list the files of {folder}"):
        stored = {name: (file, _files.stamp(file)) for name, file in _stored_files(session, folder, prefix).items()}
    # A copy of the model may read what the model itself may.
    return Model(Contents(session, settings._replace(allow_read=[*readable, str(folder)]), scratch, stored))


def _absolute(folders: PathLike | Iterable[PathLike]) -> list[str]:
    return [os.path.abspath(it) for it in ([folders] if isinstance(folders, (str, os.PathLike)) else folders)]


def _stored_files(session: _native.Session, folder: Path, checkpoint: Path | None) -> dict[str, Path]:
    parts = (*_files.ASSETS, *([] if checkpoint else [_files.VARIABLES])) if session.is_saved_model else ()
    files = {name: folder / name for part in parts for name in _files.list_files(folder, part)}
    if checkpoint:
        for file in checkpoint.parent.iterdir():
            ending = file.name.removeprefix(checkpoint.name)
            if file.name.startswith(checkpoint.name) and (ending in ("", ".index") or ending.startswith(".data-")):
                files[f"{_files.VARIABLES}/variables{ending}"] = file
    return files
