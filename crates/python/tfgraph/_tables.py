"""Scoring the tables of other libraries, none of which is imported before a user passes one of its tables."""

import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from . import _native
from ._errors import Code, Error


class ScoreOptions(TypedDict, total=False):
    """The keyword arguments of `Model.score` and `tfgraph.spark.score`.

    Wherever columns are listed, an item is a name, a pattern with `*`, or a range `FIRST..LAST`.

    Attributes:
        signature: The one to call; by default the only one, or else `serving_default`.
        inputs: For an input or a feature, its column, or several columns that make its vector.
        outputs: The outputs or tensors to compute; in a dict, each with the name of its column.
        keep: The table's columns that the result has; by default all.
        drop: The table's columns that the result lacks.
        batch_size: How many rows a run takes; by default 256, or fewer if they are large.
        error_column: If given, a row that cannot be scored gets null outputs, and the reason in a column of this name.
        binary_outputs: Whether string outputs are bytes. Otherwise they are text, and must be UTF-8.
    """

    signature: str | None
    inputs: Mapping[str, str | Iterable[str]]
    outputs: str | Iterable[str] | Mapping[str, str]
    keep: str | Iterable[str] | None
    drop: str | Iterable[str]
    batch_size: int | None
    error_column: str | None
    binary_outputs: bool


class Choices(NamedTuple):
    """`ScoreOptions` in the one form that the native code takes."""

    signature: str | None
    inputs: list[tuple[str, list[str]]]
    outputs: list[tuple[str, str]]
    keep: list[str] | None
    drop: list[str]
    batch_size: int | None
    error_column: str | None
    binary_outputs: bool


def names(items: str | Iterable[str]) -> list[str]:
    # The columns of a pandas DataFrame may be numbered.
    return [items] if isinstance(items, str) else [str(item) for item in items]


def choices(options: ScoreOptions) -> Choices:
    if unknown := sorted(set(options) - set(Choices._fields)):
        raise TypeError(f"score() has no argument {unknown[0]!r}; it has {', '.join(Choices._fields)}")
    outputs, keep, batch_size = options.get("outputs") or (), options.get("keep"), options.get("batch_size")
    if batch_size is not None and batch_size < 1:
        raise Error(Code.INVALID_ARGUMENT, f"batch_size must be at least 1, but is {batch_size}")
    return Choices(
        signature=options.get("signature"),
        inputs=[(key, names(columns)) for key, columns in (options.get("inputs") or {}).items()],
        outputs=list(outputs.items()) if isinstance(outputs, Mapping) else [(key, key) for key in names(outputs)],
        keep=None if keep is None else names(keep),
        drop=names(options.get("drop", ())),
        batch_size=batch_size,
        error_column=options.get("error_column"),
        binary_outputs=options.get("binary_outputs", False),
    )


def _is(table: Any, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(table, getattr(sys.modules[module], kind, ()))


def start(session: _native.Session, table: Any, chosen: Choices) -> _native.Scoring:
    if not hasattr(table, "__arrow_c_stream__"):
        hint = "a table of pyarrow, Polars, pandas or DuckDB has; for Spark, use tfgraph.spark.score"
        raise TypeError(f"a {type(table).__name__} has no __arrow_c_stream__, which {hint}")
    return _native.Scoring(session, table.__arrow_c_stream__(), chosen)


def batches(scoring: _native.Scoring) -> Iterator[Any]:
    """As pyarrow's."""
    import pyarrow

    while (scored := scoring.next()) is not None:
        yield from pyarrow.RecordBatchReader.from_stream(scored)


def score(session: _native.Session, table: Any, chosen: Choices) -> Any:
    if _is(table, "pandas", "DataFrame"):
        return _score_pandas(session, table, chosen)
    if _is(table, "polars", "DataFrame") or _is(table, "polars", "LazyFrame"):
        return _score_polars(session, table.lazy().collect(), chosen)
    scoring = start(session, table, chosen)
    if importlib.util.find_spec("pyarrow") is None:
        return scoring.rest()

    import pyarrow

    if isinstance(table, pyarrow.RecordBatchReader):
        return pyarrow.RecordBatchReader.from_batches(pyarrow.table(scoring.empty()).schema, batches(scoring))
    scored = pyarrow.table(scoring.rest())
    if isinstance(table, pyarrow.RecordBatch):
        return pyarrow.record_batch([column.combine_chunks() for column in scored.columns], schema=scored.schema)
    return scored


def _score_pandas(session: _native.Session, frame: Any, chosen: Choices) -> Any:
    """The index and the kept columns come from the frame: Arrow would change some dtypes and refuse others."""
    import pyarrow

    labels, columns, refusals = names(frame.columns), [], {}
    for position in range(len(labels)):
        try:
            columns.append(pyarrow.array(frame.iloc[:, position]))
        except (pyarrow.ArrowException, OverflowError, TypeError) as error:
            columns.append(pyarrow.nulls(len(frame)))
            refusals[position] = error

    scoring = start(session, pyarrow.Table.from_arrays(columns, names=labels), chosen)
    if refused := [position for position in scoring.input_columns if position in refusals]:
        raise Error(Code.INVALID_ARGUMENT, f'column "{labels[refused[0]]}" has no one type: {refusals[refused[0]]}')
    scored, kept = pyarrow.table(scoring.rest()), scoring.kept_columns
    added = scored.select(range(len(kept), scored.num_columns)).to_pandas().set_axis(frame.index)
    return sys.modules["pandas"].concat([frame.iloc[:, kept], added], axis=1)


def _score_polars(session: _native.Session, frame: Any, chosen: Choices) -> Any:
    """The kept columns come from the frame, since Polars exports some dtypes in ways that only it reads."""
    polars = sys.modules["polars"]

    def portable(column: Any) -> Any:
        if column.dtype in (polars.Null, polars.Object):
            return polars.Series(column.name, dtype=polars.String).extend_constant(None, len(column))
        return column.cast(polars.String) if str(column.dtype) in ("Int128", "UInt128") else column

    scoring = start(session, polars.DataFrame([portable(column) for column in frame]), chosen)
    kept = [frame.to_series(position) for position in scoring.kept_columns]
    return polars.DataFrame(kept + polars.DataFrame(scoring.rest()).get_columns()[len(kept) :])
