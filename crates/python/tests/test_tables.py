import importlib.util

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfgraph

ROWS = {"id": ["007", "b"], "x": [[1.0, 2.0], [3.0, 4.0]]}
SCORED = {**ROWS, "y": [[3.0, 7.0], [7.0, 13.0]]}


@pytest.fixture
def scale(models):
    return tfgraph.load(models / "scale")


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame])
def test_a_table_gives_one_of_its_kind(scale, make):
    table = make(ROWS)
    scored = scale.score(table)
    assert type(scored) is type(table)
    assert pa.table(scored).to_pydict() == SCORED
    assert pa.table(scale.score(table[1:])).to_pydict() == {name: values[1:] for name, values in SCORED.items()}
    assert len(scale.score(table[:0])) == 0


def test_any_other_stream_is_scored(scale, monkeypatch):
    relation = duckdb.sql("select * from (values ('007', [1.0, 2.0]), ('b', [3.0, 4.0])) as t(id, x)")
    assert scale.score(relation, drop="x").to_pydict() == {"id": ROWS["id"], "y": SCORED["y"]}

    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    scored = scale.score(relation, keep=[])
    monkeypatch.undo()
    assert isinstance(scored, tfgraph.Table) and (len(scored), scored.column_names) == (2, ["y"])
    assert duckdb.sql("select y from scored").fetchall() == [([3.0, 7.0],), ([7.0, 13.0],)]


def test_a_reader_is_scored_as_it_is_read(scale):
    def batches():
        yield pa.record_batch(ROWS)
        yield pa.record_batch({"id": ["c"], "x": [[1.0]]})

    reader = scale.score(pa.RecordBatchReader.from_batches(pa.table(ROWS).schema, batches()))
    assert reader.read_next_batch().to_pydict() == SCORED
    with pytest.raises(tfgraph.Error, match=r'index 2: column "x": \[1.0\] has one value') as raised:
        reader.read_next_batch()
    assert raised.value.row == 2


def test_pandas_keeps_its_index_and_its_dtypes(scale):
    frame = pd.DataFrame({0: [1, 3], 1: pd.array([2, 4], "Int8"), "any": [object, 1]}, index=["same", "same"])
    scored = scale.score(frame, inputs={"x": [0, 1]}, outputs={"y": "z"})
    pd.testing.assert_frame_equal(scored[[0, 1, "any"]], frame)
    assert [list(row) for row in scored["z"]] == SCORED["y"]
    with pytest.raises(tfgraph.Error, match='"any" has no one type'):
        scale.score(frame, inputs={"x": [0, "any"]})


def test_polars_keeps_the_dtypes_that_arrow_lacks(scale):
    frame = pl.DataFrame({"a": pl.Series([1, 3], dtype=pl.Int128), "b": [2, 4], "none": [None, None]})
    scored = scale.score(frame.lazy(), inputs={"x": "a..b"})
    assert scored.drop("y").equals(frame) and scored.drop("y").schema == frame.schema
    assert scored["y"].to_list() == SCORED["y"]


def test_a_long_batch_keeps_its_order_and_its_bad_rows(graph):
    model = graph("input x: i32[?,?]; y = Sum(x, 1)")
    lists = [None if row % 500 == 7 else [row] * (1 + row % 3) for row in range(2000)]
    scored = model.score(pa.table({"x": lists}), batch_size=2, error_column="why").to_pydict()
    assert scored["y"] == [row and sum(row) for row in lists]
    assert scored["why"] == [None if row else 'column "x": the value is missing' for row in lists]
    with pytest.raises(tfgraph.Error, match="index 7"):
        model.score(pa.table({"x": lists}))


def test_text_of_every_layout_is_read(models):
    model, words = tfgraph.load(models / "colours"), ["blue", "a colour that has no entry"]
    for table in (
        pl.DataFrame({"Word": words}),
        pd.DataFrame({"word": pd.Categorical(words)}),
        pa.table({"word": words}),
    ):
        assert pa.table(model.score(table))["value"].to_pylist() == [30, 0]


def test_mistakes_name_their_remedy(scale):
    with pytest.raises(tfgraph.Error, match="inputs="):
        scale.score(pa.table({"a": [1]}))
    with pytest.raises(TypeError, match="no argument 'input'"):
        scale.score(pa.table(ROWS), input={})
    with pytest.raises(TypeError, match="__arrow_c_stream__"):
        scale.score([1])
