"""Scoring a Spark DataFrame. The driver and the executors need this package and pyarrow, and no shared files."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _files, _tables
from ._errors import Code, Error
from ._model import Model, PathLike, from_files, load
from ._tables import ScoreOptions

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from typing_extensions import Unpack

__all__ = ["score"]

_MOST_MODELS_KEPT = 4
# In a worker, the models that it has loaded, by digest and thread count. The last was used last.
_models: collections.OrderedDict[tuple[bytes, int], Model] = collections.OrderedDict()


class _Parcel(NamedTuple):
    """A model on its way to the executors."""

    digest: bytes
    # Its pickled files and settings, or a broadcast of those.
    content: Any

    def open(self, threads: int) -> Model:
        key = (self.digest, threads)
        if key not in _models:
            files, settings = pickle.loads(self.content if isinstance(self.content, bytes) else self.content.value)
            _models[key] = from_files(files, settings._replace(threads=threads))
        _models.move_to_end(key)
        while len(_models) > _MOST_MODELS_KEPT:
            _models.popitem(last=False)
        return _models[key]


def score(dataframe: DataFrame, model: Model | PathLike, **options: Unpack[ScoreOptions]) -> DataFrame:
    """The DataFrame's rows with a column for each output of the model. Like any DataFrame, it is computed when used.

    The model is shipped to the executors, and each Python worker loads it once. A run has as many threads as its task
    has cores, which `spark.task.cpus` sets. Columns that do not suit the model are reported here, before any job.

    Args:
        dataframe: Its columns meet the model's inputs by name, and arrays fill vectors.
        model: A model, or its path on the driver.
        options: See `tfgraph.ScoreOptions`.
    """
    import pyarrow
    from pyspark.sql.pandas.types import from_arrow_type
    from pyspark.sql.types import StructField, StructType

    contents = (model if isinstance(model, Model) else load(model, threads=1))._contents
    content = pickle.dumps((contents.files(_files.ASSETS[:1]), contents.settings))

    chosen = _tables.choices(options)
    fields = dataframe.schema.fields
    stand_ins = [_stand_in(field.dataType) for field in fields]
    columns = [pyarrow.nulls(0, stand_in) for stand_in in stand_ins]
    scoring = _tables.start(contents.session, pyarrow.Table.from_arrays(columns, names=dataframe.columns), chosen)
    if field := next((fields[position] for position in scoring.input_columns if stand_ins[position] is None), None):
        cause = f'column "{field.name}" holds {field.dataType.simpleString()}, not numbers, text or arrays of them'
        raise Error(Code.INVALID_ARGUMENT, f"{cause}; pyspark.ml.functions.vector_to_array converts a vector")

    kept = [fields[position] for position in scoring.kept_columns]
    added = list(pyarrow.table(scoring.empty()).schema)[len(kept) :]
    schema = StructType(kept + [StructField(field.name, from_arrow_type(_signed(field.type))) for field in added])

    # Spark Connect has no broadcasts, so there the model travels with the function.
    context = None if ".connect." in type(dataframe).__module__ else dataframe.sparkSession.sparkContext
    parcel = _Parcel(hashlib.sha256(content).digest(), context.broadcast(content) if context else content)
    # mapInArrow looks the columns up by name, which fails for one with a dot, or for two of one name.
    numbered = dataframe.toDF(*(f"column_{position}" for position in range(len(fields))))
    return numbered.mapInArrow(functools.partial(_score_partition, parcel, dataframe.columns, chosen), schema)


def _stand_in(spark_type: Any) -> Any:
    """An Arrow type that meets a model as the column's will, if it can. Spark's own mapping differs between versions."""
    import pyarrow
    from pyspark.sql import types

    if isinstance(spark_type, types.ArrayType):
        item = _stand_in(spark_type.elementType)
        return None if item is None else pyarrow.list_(item)
    if isinstance(spark_type, types.BinaryType):
        return pyarrow.binary()
    if isinstance(spark_type, (types.StringType, types.CharType, types.VarcharType)):
        return pyarrow.string()
    return pyarrow.float64() if isinstance(spark_type, (types.AtomicType, types.NullType)) else None


def _signed(arrow_type: Any) -> Any:
    """Spark has no unsigned integers."""
    import pyarrow

    if pyarrow.types.is_list(arrow_type):
        return pyarrow.list_(_signed(arrow_type.value_type))
    if pyarrow.types.is_unsigned_integer(arrow_type):
        wider = {8: pyarrow.int16(), 16: pyarrow.int32(), 32: pyarrow.int64(), 64: pyarrow.decimal128(20, 0)}
        return wider[arrow_type.bit_width]
    return arrow_type


def _score_partition(
    parcel: _Parcel, names: list[str], chosen: _tables.Choices, batches: Iterable[Any]
) -> Iterator[Any]:
    import pyarrow
    from pyspark import TaskContext

    batches = (pyarrow.RecordBatch.from_arrays(batch.columns, names=names) for batch in batches)
    if (first := next(batches, None)) is None:
        return
    task = TaskContext.get()
    model = parcel.open(max(1, int(task.cpus())) if task else 1)

    stream = pyarrow.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches))
    scoring = _tables.start(model._contents.session, stream, chosen)
    kept = len(scoring.kept_columns)
    for batch in _tables.batches(scoring):
        added = [column.cast(_signed(column.type)) for column in batch.columns[kept:]]
        yield pyarrow.RecordBatch.from_arrays(batch.columns[:kept] + added, names=batch.schema.names)
