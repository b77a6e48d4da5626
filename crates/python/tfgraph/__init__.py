"""Runs TensorFlow models, without TensorFlow.

    model = tfgraph.load("exported/")
    outputs = model.signatures["serving_default"](pixels=array)
    scored = model.score(table)

`tfgraph.spark.score` scores a Spark DataFrame. `optimize`, `freeze` and `quantize` make new models.
"""

import os
import threading

from . import _native, spark
from ._errors import Code, Error
from ._model import Model, Signature, TensorInfo, load
from ._native import Table
from ._rewriting import freeze, optimize, quantize
from ._tables import ScoreOptions

__all__ = [
    "Code",
    "Error",
    "Model",
    "ScoreOptions",
    "Signature",
    "Table",
    "TensorInfo",
    "freeze",
    "load",
    "optimize",
    "quantize",
    "spark",
]
__version__: str = _native.__version__

# Only the main thread's runs answer Ctrl-C. In a child process, that is the thread that forked.
_native.set_main_thread(threading.main_thread().ident or 0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _native.set_main_thread(threading.get_ident()))
