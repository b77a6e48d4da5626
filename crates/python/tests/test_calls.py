import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfgraph

DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "c64": "c8", "c128": "c16", "bool": "?"}
DTYPES |= {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}


def test_a_signature_takes_and_gives_arrays_by_key(models):
    serve = tfgraph.load(models / "scale").signatures["serving_default"]
    assert serve.inputs["x"][1:] == (np.float32, (None, 2))
    expected = np.float32([[3, 7], [7, 13]])
    fortran, swapped = np.asfortranarray(np.float32([[1, 2], [3, 4]])), np.array([[1, 2], [3, 4]], ">f4")
    for value in ([[1, 2], [3, 4]], np.arange(1.0, 5).reshape(2, 2), fortran, swapped):
        assert_array_equal(serve(x=value)["y"], expected, strict=True)
    assert_array_equal(serve(fortran)["y"], expected)
    assert serve(x=np.zeros((0, 2)))["y"].shape == (0, 2)


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_crosses_and_shares_nothing_with_its_feed(graph, name, size):
    fed = (np.arange(size) % 100).astype(DTYPES[name])
    result = graph(f"input x: {name}[?]; y = Identity(x)").run("y", {"x": fed})
    assert_array_equal(result, fed, strict=True)
    assert result.flags.writeable and not np.shares_memory(result, fed)


def test_large_arrays_cross_without_a_copy(graph):
    model = graph("input x: f32[?]; y = Neg(x); n = Size(x)")
    result = model.run("y", {"x": np.ones(5000, "f4")})
    assert not result.flags.owndata
    model.run("y", {"x": np.zeros(5000, "f4")})
    del model
    assert (result == -1).all()


def test_a_feed_is_let_go_and_a_variable_does_not_follow_it(graph):
    model = graph(
        """input x: f32[5000]; v = VarHandleOp() dtype=f32 shape=shape[5000] shared_name="v"
        set = AssignVariableOp(v, x); read = ReadVariableOp(v) dtype=f32"""
    )
    fed = np.ones(5000, "f4")
    assert model.run(["set"], {"x": fed}) == [None]
    fed[:] = 2
    model.run("read")[:] = 3
    assert (model.run({"now": "read"})["now"] == 1).all()
    watched = weakref.ref(fed)
    del fed
    assert watched() is None


def test_strings_are_object_arrays_of_bytes(graph):
    model = graph("input x: str; y = Identity(x)")
    for value in (["é", b"a\0"], np.array(["é", "a\0"], object)):
        assert_array_equal(model.run("y", {"x": value}), np.array(["é".encode(), b"a\0"], object), strict=True)
    assert model.run("y", {"x": np.array([["a"], ["b"]])}).tolist() == [[b"a"], [b"b"]]
    assert model.run("y", {"x": "one"}).shape == ()


def test_bfloat16_crosses_as_float32(graph):
    result = graph("input x: bf16[?]; y = Identity(x)").run("y", {"x": [1.0, 257.0]})
    assert_array_equal(result, np.float32([1, 256]), strict=True)


@pytest.mark.parametrize(
    "dtype, value, cause",
    [
        ("i32", [1.5], "1.5"),
        ("i32", [2**31], "2147483648"),
        ("u64", [-1], "-1"),
        ("f32", [1e300], r"1e\+300"),
        ("f32", ["1"], "text"),
        ("f32", [1j], "complex"),
        ("f32", [None], "objects"),
        ("f32", [[1], [2, 3]], "differ in length"),
        ("f32", np.ma.masked_equal(np.float32([1, 2]), 1), "masked"),
        ("bool", [2], "2"),
        ("str", ["a", 1], "element 1"),
    ],
)
def test_a_value_that_would_be_lost_is_refused(graph, dtype, value, cause):
    with pytest.raises(tfgraph.Error, match=f'"x" takes .*{cause}') as raised:
        graph(f"input x: {dtype}; y = Identity(x)").run("y", {"x": value})
    assert raised.value.code == tfgraph.Code.INVALID_ARGUMENT


def test_failures_have_their_codes(models, graph, tmp_path):
    model = tfgraph.load(models / "scale")
    serve = model.signatures["serving_default"]
    failures = [
        (lambda: tfgraph.load(tmp_path / "none"), "NOT_FOUND"),
        (lambda: model.signatures["serve"], "NOT_FOUND: .*serving_default"),
        (lambda: serve(z=[1]), 'NOT_FOUND: there is no input "z"'),
        (lambda: serve(), 'INVALID_ARGUMENT: .*needs the input "x"'),
        (lambda: serve(x=[1, 2, 3]), "INVALID_ARGUMENT: .*shape"),
        (lambda: graph(f'y = ReadFile("{__file__}")').run("y"), "PERMISSION_DENIED"),
        (lambda: graph("input n: i32[]; y = Range(0, n, 1)", memory_limit=1000).run("y", {"n": 10**6}), "RESOURCE_EX"),
    ]
    for call, expected in failures:
        with pytest.raises(tfgraph.Error, match=f"^{expected}"):
            call()
    assert model.signatures.get("serve") is None
