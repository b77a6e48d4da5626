"""Writes cases.pb: small JAX functions as XlaCallModule nodes, with their inputs and the results that JAX gives.

For a case NAME, the graph has the node NAME, its inputs NAME.x0... and the expected NAME.y0... It needs JAX and TensorFlow.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import export, lax
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_traceback_in_locations_limit", 0)
rng = np.random.default_rng(0)
graph = tf.Graph()
SYMBOLS = {"b": 3, "n": 7}


def floats(shape: str, dtype: str = "f4") -> tuple[str, np.ndarray]:
    sizes = [SYMBOLS.get(size) or int(size) for size in shape.split(",") if size]
    return shape, rng.normal(size=sizes).astype(dtype)


def ints(shape: str, low: int, high: int, dtype: str = "i4") -> tuple[str, np.ndarray]:
    return shape, rng.integers(low, high, floats(shape)[1].shape).astype(dtype)


def given(values: Any, dtype: str = "f4") -> tuple[str, np.ndarray]:
    array = np.array(values, dtype)
    return ",".join(map(str, array.shape)), array


def expect(name: str, results: list[Any]) -> None:
    for index, result in enumerate(results):
        tf.constant(np.asarray(result), name=f"{name}.y{index}")


def case(name: str, function: Callable[..., Any], *inputs: tuple[str, np.ndarray], **options: Any) -> None:
    scope = export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), value.dtype) for shape, value in inputs]
    exported = export.export(jax.jit(function), **options)(*specs)
    results = jax.tree.leaves(jax.jit(function)(*(value for _, value in inputs)))
    with graph.as_default():
        args = [tf.constant(inputs[kept][1], name=f"{name}.x{kept}") for kept in exported.module_kept_var_idx]
        xla.gen_xla_ops.xla_call_module(
            args,
            version=exported.calling_convention_version,
            module=exported.mlir_module_serialized,
            Sout=[tf.TensorShape(None)] * len(results),
            Tout=[tf.as_dtype(result.dtype) for result in results],
            platforms=[platform.upper() for platform in exported.platforms],
            name=name,
        )
        expect(name, results)


def each(*functions: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: [function(*inputs) for function in functions]


def elementwise() -> None:
    nn, special = jax.nn, jax.scipy.special
    edges = given([0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 3e9, -3e9, np.inf, -np.inf, np.nan])
    case(
        "unary",
        each(jnp.exp, jnp.expm1, jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.cbrt, jnp.sinh, jnp.arctan),
        floats("b,4"),
    )
    case("positive", lambda x: each(jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, special.gammaln)(x * x), floats("5"))
    case(
        "rounding",
        each(jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.isfinite, jnp.isnan, jnp.signbit),
        edges,
    )
    case("converting", lambda x: [x.astype(dtype) for dtype in ("i4", "u1", "i8", "u4", "?", "f2")], edges)
    case(
        "activations",
        each(nn.relu, nn.relu6, nn.sigmoid, nn.silu, nn.softplus, nn.elu, nn.gelu, nn.hard_swish),
        floats("b,4"),
    )
    case("error_function", each(partial(nn.gelu, approximate=False), special.erf, special.erfc), floats("b,9"))
    case(
        "softmax",
        each(nn.softmax, partial(nn.softmax, axis=0), nn.log_softmax, nn.standardize, nn.logsumexp),
        floats("b,4"),
    )
    case(
        "binary",
        each(jnp.arctan2, jnp.fmod, jnp.mod, jnp.maximum, jnp.logaddexp, jnp.nextafter),
        floats("b,4"),
        floats("4"),
    )
    numerators, divisors = given([7, -7, 7, 5, -(2**31), 0], "i4"), given([2, 2, -2, 0, -1, 33], "i4")
    case("division", each(lax.div, lax.rem, jnp.floor_divide, jnp.mod), numerators, divisors)
    shifts = each(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, jnp.bitwise_xor)
    case("shifts", shifts, numerators, divisors)
    case(
        "bits",
        each(lax.clz, lax.population_count, jnp.invert, lambda x: -x.astype("u4"), lambda x: x.view("u1")),
        numerators,
    )
    case(
        "bools",
        lambda x: [x & np.array([True, False, True]), x ^ x[::-1], x > ~x, x.any(), x.all()],
        ints("3", 0, 2, "?"),
    )
    case("precision", lambda x: [lax.reduce_precision(x, 5, 10), lax.reduce_precision(x, 3, 2)], edges)
    case(
        "complex", lambda x, y: each(jnp.abs, jnp.real, jnp.imag, jnp.conj)(lax.complex(x, y)), floats("4"), floats("4")
    )
    case("half", lambda x: [x @ x.T, nn.relu(x).sum(0)], ints("2,3", -9, 9, "f2"))
    key = given([1, 2], "u4")
    case("random", lambda key: [jax.random.uniform(key, (5,), "f4"), jax.random.normal(key, (4,), "f4")], key)
    case("platforms", jnp.cumsum, floats("5"), platforms=["cuda", "cpu"])


def layouts() -> None:
    case(
        "reshapes",
        lambda x: [x.reshape(-1, 2), x.T.reshape(-1), x[:, None].swapaxes(0, 3), jnp.tile(x, (2, 1, 2))],
        floats("b,n,2"),
    )
    case(
        "slices",
        lambda x: [x[1:, ::2], x[::-1, -1], x[0], jnp.roll(x, 1, 1), jnp.concatenate([x.T, x.T])],
        floats("b,5"),
    )
    pads: list[Callable[..., Any]] = [
        lambda x: lax.pad(x, np.float32(2), [(1, 2, 1), (-1, 1, 2)]),
        partial(jnp.pad, pad_width=1, mode="edge"),
    ]
    case("pads", each(*pads, jnp.tril), floats("b,4"))
    windows = each(
        lambda x, at: lax.dynamic_slice(x, (at[0], at[1]), (2, 2)),
        lambda x, at: lax.dynamic_update_slice(x, -x[:2, :3], (at[2], at[0])),
    )
    case("windows", windows, floats("4,5"), given([9, 1, -3], "i8"))
    case(
        "ranges",
        lambda x: [jnp.arange(x.shape[0]), jnp.eye(x.shape[0], 4), x.sum(0) / x.shape[0], x[:0]],
        floats("n,2"),
    )


def indexing() -> None:
    picks = each(
        lambda x, at: x[at],
        lambda x, at: jnp.take(x, at, 1),
        lambda x, at: x[at, :, at[::-1]],
        lambda x, at: x[:, at, 1:3],
        lambda x, at: jax.vmap(lambda start: lax.dynamic_slice_in_dim(x, start, 2, 1))(at[0]),
    )
    case("gather", picks, floats("b,4,5"), ints("2,3", -6, 7))
    case("gather_rows", lambda x, at: jnp.take_along_axis(x, at, 1), floats("b,5"), ints("b,2", 0, 5, "i8"))
    at = given([3, 0, 9, 3, -1], "i4")
    updates = [
        lambda x, at, y, name=name: getattr(x.at[at], name)(y) for name in ["add", "subtract", "multiply", "min", "max"]
    ]
    case("scatter", each(*updates), floats("5,2"), at, floats("5,2"))
    sets = each(
        lambda x, at: x.at[:, at[1:]].set(1),
        lambda x, at: x.at[1:3, at].add(2),
        lambda x, at: (x > 0).at[at, at].set(True),
        lambda x, at: jax.vmap(lambda row, at: row.at[at].set(0))(x, at),
        lambda x, at: [jnp.bincount(at, length=4), jax.ops.segment_sum(x, at, 4), jax.nn.one_hot(at, 4)],
    )
    case("scatter_parts", sets, floats("5,6"), at)


def reductions() -> None:
    reducers = [jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.mean, jnp.var, jnp.argmax, jnp.argmin]
    case("reduce", lambda x: [reduce(x.T, axis) for reduce in reducers for axis in (0, None)], floats("b,4"))
    ties = given([[1, 3, 3, -0.0, 0, 1], [2, np.nan, 5, np.nan, -np.inf, 2]])
    case("ties", each(lambda x: x.argmax(1), jnp.sort, jnp.argsort, partial(jnp.argsort, descending=True)), ties)
    case(
        "top",
        lambda x: [lax.top_k(x, 3), lax.approx_max_k(x, 2), lax.approx_min_k(x, 2), jnp.median(x, 1)],
        floats("b,6"),
    )
    case(
        "keys",
        lambda a, b: [jnp.lexsort((a, b)), jnp.sort(a, 0), jnp.unique(b, size=3)],
        ints("9", 0, 3),
        ints("9", 0, 3, "u4"),
    )
    case("any_reducer", lambda x: lax.reduce(x, np.int32(0), lax.bitwise_xor, (0, 1)), ints("n,3", 0, 99))
    running = each(jnp.cumsum, jnp.cumprod, lax.cummax, partial(lax.cummin, reverse=True), lax.cumlogsumexp)
    case("running", running, floats("6"))
    case("running_dynamic", each(partial(jnp.cumsum, axis=0), lax.cummax), floats("n,2"))
    case(
        "search",
        lambda x, y: [jnp.searchsorted(jnp.sort(x), y), jnp.interp(y, jnp.sort(x), x)],
        floats("6"),
        floats("4"),
    )
    low, zero = np.float32(-np.inf), np.float32(0)
    pools = each(
        lambda x: lax.reduce_window(x, low, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        lambda x: lax.reduce_window(x, zero, lax.add, (1, 1, 2, 2), (1, 1, 1, 2), "SAME"),
        lambda x: lax.reduce_window(x[:, 0], low, lax.max, (1, 2, 1), (1, 2, 1), "VALID"),
        lambda x: lax.reduce_window(
            x, -low, lax.min, (1, 3, 2, 1), (1, 1, 2, 1), [(0, 0), (2, 1), (0, 1), (0, 0)], (1, 2, 1, 1), (1, 1, 2, 1)
        ),
        jax.grad(lambda x: lax.reduce_window(x, low, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME").sum()),
    )
    case("pools", pools, floats("b,5,4,2"))
    case(
        "pools_dynamic",
        lambda x: lax.reduce_window(x, low, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        floats("1,n,n,1"),
    )


def products() -> None:
    equations = ["abc,cd->dab", "abc,cb->a", "abc,cd->c", "abc,de->abe"]
    case("einsum", lambda x, y: [jnp.einsum(equation, x, y) for equation in equations], floats("b,2,4"), floats("4,2"))
    case("integers", lambda x: [lax.dot(x, x.T, preferred_element_type="i4"), x @ x[0]], ints("2,3", -100, 100, "i1"))
    case("attention", partial(jax.nn.dot_product_attention, is_causal=True), *(floats("b,n,2,4") for _ in range(3)))
    conv = partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    planes = each(
        lambda x, w: conv(x, w, (2, 1), "SAME"),
        lambda x, w: conv(x, w, (1, 1), [(2, -1), (0, 3)], rhs_dilation=(2, 1)),
        lambda x, w: conv(x, w[:, :, :1], (2, 2), "SAME", feature_group_count=2),
        lambda x, w: conv(x, w[:, :, :1], (1, 1), "SAME", rhs_dilation=(2, 2), feature_group_count=2),
        lambda x, w: conv(x, w, (2, 1), [(1, 1), (3, 0)], lhs_dilation=(3, 2)),
        lambda x, w: lax.conv_transpose(x, w, (2, 3), "SAME"),
        jax.grad(lambda x, w: conv(x, w[:, :, :1], (2, 1), "SAME", feature_group_count=2).sum(), 1),
    )
    case("conv", planes, floats("b,5,4,2"), floats("3,2,2,4"))
    case("conv_dynamic", lambda x, w: conv(x, w, (2, 2), "SAME"), floats("1,n,n,2"), floats("3,3,2,2"))
    case("conv_line", lambda x, w: lax.conv(x, w, (2,), "SAME"), floats("b,2,6"), floats("3,2,3"))
    volume = partial(
        lax.conv_general_dilated,
        window_strides=(1, 2, 1),
        padding="SAME",
        rhs_dilation=(2, 1, 1),
        feature_group_count=2,
    )
    case("conv_volume", volume, floats("1,2,3,3,2"), floats("2,1,2,2,1"))
    case("resize", lambda x: [jax.image.resize(x, (5, 3), method) for method in ("nearest", "bilinear")], floats("3,4"))


def linear_algebra() -> None:
    linalg, fft = jnp.linalg, jnp.fft
    case("fourier", each(fft.fft, fft.ifft2, fft.rfft, lambda x: fft.irfft2(fft.rfft2(x))), floats("4,6"))
    case("solve", lambda a, y: [linalg.solve(a, y), linalg.inv(a), linalg.slogdet(a)], floats("b,4,4"), floats("b,4,2"))
    case("lower_upper", jax.scipy.linalg.lu, given([[1, 2, 3, 4], [2, 4, 6, 8], [0, 0, 1, 5]]))
    case(
        "spectra",
        lambda a: [linalg.cholesky(a @ a.T), linalg.eigvalsh(a @ a.T), linalg.pinv(a), linalg.svdvals(a)],
        floats("3,5"),
    )
    forms = [{"lower": True, "transpose_a": True}, {"left_side": True, "unit_diagonal": True}]
    case(
        "triangular",
        lambda a, y: [lax.linalg.triangular_solve(a, y, **form) for form in forms],
        floats("3,3"),
        floats("3,3"),
    )


def control() -> None:
    def recurrent(x: Any, w: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            state = lax.cond(row[0] > 0, lambda: jnp.tanh(state @ w + row), lambda: state * x.shape[0])
            return state, lax.fori_loop(0, 3, lambda index, total: total + state[index], np.float32(0))

        return lax.scan(step, jnp.ones(3, "f4"), x, reverse=True)

    case("scan", recurrent, floats("n,3"), floats("3,3"))
    case("while", lambda x: lax.while_loop(lambda y: jnp.abs(y).sum() < 99, lambda y: 2 * y + x, x), floats("b,2"))
    case(
        "switch",
        lambda x, at: [lax.switch(index, [jnp.sin, jnp.cos, jnp.abs], x) for index in at],
        floats("b"),
        given([1, 7], "i4"),
    )


def single_ops() -> None:
    """The ops of older exports, with the results of XLA."""
    scalar = tf.TensorSpec([], tf.float32)
    add, largest = (
        tf.function(op).get_concrete_function(scalar, scalar)
        for op in (lambda a, b: a + b, lambda a, b: tf.maximum(a, b))
    )
    dot = xla_data_pb2.DotDimensionNumbers(lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[1])
    conv = xla_data_pb2.ConvolutionDimensionNumbers(
        input_feature_dimension=2,
        input_spatial_dimensions=[1],
        output_feature_dimension=2,
        output_spatial_dimensions=[1],
        kernel_input_feature_dimension=1,
        kernel_output_feature_dimension=2,
        kernel_spatial_dimensions=[0],
    )
    gather = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=[1], collapsed_slice_dims=[0, 2], start_index_map=[0], index_vector_dim=1
    )
    scatter = xla_data_pb2.ScatterDimensionNumbers(
        update_window_dims=[1, 2], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0], index_vector_dim=1
    )
    rows = np.array([[2], [0], [2]], "i4")

    def compute(x: Any) -> Any:
        return [
            *(xla.dot_general(x, x, dot, use_v2=is_v2) for is_v2 in (False, True)),
            *(xla.conv(x, x, [2], [[1, 1]], [1], [1], conv, use_v2=is_v2) for is_v2 in (False, True)),
            xla.gather(x, rows, gather, [1, 2, 1]),
            xla.scatter(x, rows, x, add, scatter),
            xla.pad(x, 1.0, [0, 1, 0], [1, 0, -1], [0, 1, 0]),
            xla.reduce(x, 0.0, [0, 2], add),
            xla.reduce_window(x, -np.inf, largest, [1, 2, 1]),
            xla.reduce_precision(x, 5, 2),
        ]

    _, x = floats("3,3,3")
    results = tf.function(compute, jit_compile=True)(tf.constant(x))
    with graph.as_default():
        tf.raw_ops.IdentityN(
            input=compute(tf.ensure_shape(tf.constant(x, name="single_ops.x0"), x.shape)), name="single_ops"
        )
        expect("single_ops", [result.numpy() for result in results])


for group in (elementwise, layouts, indexing, reductions, products, linear_algebra, control, single_ops):
    group()
case("refused", lambda a: [jnp.linalg.qr(a), jnp.linalg.eig(a)[0]], floats("2,2"))
Path(__file__).with_name("cases.pb").write_bytes(graph.as_graph_def().SerializeToString())
