"""Runs each graph N.pb in a folder, and writes the outputs of its node `last` as constants of N.out, or a status code.

`cargo xtask record` starts it.
"""

import os
import sys
from pathlib import Path

import tensorflow as tf

v1 = tf.compat.v1
config = v1.ConfigProto()
config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
config.graph_options.rewrite_options.disable_meta_optimizer = True


def outputs(encoded: bytes) -> bytes:
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        definition = v1.GraphDef.FromString(encoded)
        for node in definition.node:
            if node.op.startswith("Xla"):
                node.device = "/device:XLA_CPU:0"
        tf.import_graph_def(definition, name="")
        tensors = graph.get_operation_by_name("last").outputs
        values = session.run(tensors)
    with tf.Graph().as_default() as results:
        for tensor, value in zip(tensors, values):
            tf.constant(value, tensor.dtype.base_dtype)
    return results.as_graph_def().SerializeToString()


os.chdir(sys.argv[1])
for file in Path().glob("*.pb"):
    try:
        file.with_suffix(".out").write_bytes(outputs(file.read_bytes()))
    except (tf.errors.OpError, ValueError) as error:
        # Importing turns an invalid argument into a ValueError.
        code = getattr(error, "error_code", tf.errors.INVALID_ARGUMENT)
        cause = " ".join(str(getattr(error.__context__, "message", error)).split())
        file.with_suffix(".code").write_text(f"{int(code)}\n{cause}")
