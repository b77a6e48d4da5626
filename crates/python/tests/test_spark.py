"""On a real cluster of two executor processes, which listens on loopback only."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyspark
import pytest
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import tfgraph


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    # The cluster's workers write under Spark's home, so it gets one that can be thrown away.
    home = tmp_path_factory.mktemp("spark")
    for part in Path(pyspark.__file__).parent.iterdir():
        if part.name != "work":
            (home / part.name).symlink_to(part)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        settings = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1", "SPARK_HOME": str(home)}
        for name, value in dict(settings, PYSPARK_PYTHON=sys.executable).items():
            patch.setenv(name, value)
        options = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.task.cpus": "3",
            "spark.sql.execution.arrow.maxRecordsPerBatch": "500",
        }
        session = SparkSession.builder.master("local-cluster[2,3,1024]").config(map=options).getOrCreate()
        deadline = time.monotonic() + 300
        while session.sparkContext._jsc.sc().getExecutorMemoryStatus().size() < 3:
            assert time.monotonic() < deadline, "the driver did not get two executors"
            time.sleep(0.2)
        yield session
        session.stop()


def pairs(spark, count, partitions):
    return spark.range(count, numPartitions=partitions).withColumn("x", F.array(F.col("id"), F.lit(1)))


def test_the_model_is_shipped_and_loaded_once_with_the_cores_of_a_task(spark, models, tmp_path):
    scored = tfgraph.spark.score(pairs(spark, 1200, 6), shutil.copytree(models / "scale", tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    assert scored.schema.simpleString() == "struct<id:bigint,x:array<bigint>,y:array<float>>"
    assert [tuple(row) for row in scored.collect()] == [(n, [n, 1], [2 * n + 1, 4]) for n in range(1200)]

    # The parcel has no content, so only a model that the worker has kept can come out of it.
    def reopen(batches):
        list(batches)
        for digest, threads in list(tfgraph.spark._models):
            yield pa.record_batch({"threads": [tfgraph.spark._Parcel(digest, b"").open(threads).threads]})

    assert {row.threads for row in spark.range(8, numPartitions=8).mapInArrow(reopen, "threads long").collect()} == {3}


def test_the_schema_follows_from_the_model(spark, graph):
    model = graph("input n: i32[?]; byte = Cast(n) DstT=u8; long = Cast(n) DstT=u64; text = AsString(n)")
    rows = spark.sql(
        "select * from values ('200', timestamp'2020-01-01', map('a', 1)), ('x', null, null) t(N, at, `a.b`)"
    )
    scored = tfgraph.spark.score(rows.repartition(3), model, error_column="why")
    added = [(field.name, field.dataType.simpleString()) for field in scored.schema.fields[3:]]
    assert added == [("byte", "smallint"), ("long", "decimal(20,0)"), ("text", "string"), ("why", "string")]
    good, bad = sorted(scored.collect())
    assert good == (*rows.first(), 200, 200, "200", None)
    assert bad[3:] == (None, None, None, 'column "N": "x" is not a number')
    with pytest.raises(tfgraph.Error, match='no column for input "n"'):
        tfgraph.spark.score(rows.drop("N"), model)
    with pytest.raises(tfgraph.Error, match='"a.b" holds map<string,int>'):
        tfgraph.spark.score(rows, model, inputs={"n": "a.b"})


def test_no_row_is_lost_or_doubled_when_an_executor_dies(spark, models, tmp_path):
    victim = tmp_path / "victim"

    def kill_executor_once(batches):
        for index, batch in enumerate(batches):
            yield batch
            if index == 1 and TaskContext.get().partitionId() == 3 and not victim.exists():
                # This worker's parent is the Python daemon, whose parent is the executor.
                executor = int(Path(f"/proc/{os.getppid()}/stat").read_text().rsplit(")")[-1].split()[1])
                assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
                victim.write_text(str(executor))
                os.kill(executor, signal.SIGKILL)

    scored = tfgraph.spark.score(pairs(spark, 16_000, 8), models / "scale", drop="x")
    scored.mapInArrow(kill_executor_once, scored.schema).write.parquet(str(tmp_path / "out"))
    assert not Path(f"/proc/{victim.read_text()}").exists()
    written = sorted(map(tuple, spark.read.parquet(str(tmp_path / "out")).collect()))
    assert written == [(n, [2 * n + 1, 4]) for n in range(16_000)]
