"""Writes the pictures beside this script with Pillow, and what TensorFlow 2.22 makes of them to `recorded.txt`."""

import io
import itertools
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

HERE = Path(__file__).parent
END = b"\xff\xd9"
Call = tuple[str, str, list[int], dict[str, Any]]


def pixels(seed: int, rows: int = 37, columns: int = 27, channels: int = 3) -> np.ndarray:
    """Waves with noise on them, and a band of grey."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:rows, :columns]
    waves = [np.sin(y * random.uniform(0.1, 0.9) + x * random.uniform(0.1, 0.9)) for _ in range(channels)]
    image = 128 + 110 * np.stack(waves, -1) + random.normal(0, 6, (rows, columns, channels))
    image[2:4] = image[2:4, :, :1]
    return image.clip(0, 255).astype(np.uint8)


def saved(image: np.ndarray, kind: str, mode: str | None = None, **options: Any) -> bytes:
    Image.fromarray(image).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def without_segment(file: bytes, marker: bytes) -> bytes:
    start = file.index(marker)
    return file[:start] + file[start + 2 + int.from_bytes(file[start + 2 : start + 4], "big") :]


def with_chunk(image: np.ndarray, kind: bytes, body: bytes) -> bytes:
    file = tf.io.encode_png(image).numpy()
    return file[:33] + struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body)) + file[33:]


def files() -> dict[str, bytes]:
    halved = saved(pixels(1), "JPEG", quality=97, subsampling=2)
    progressive = saved(pixels(2), "JPEG", progressive=True)
    inks = saved(pixels(3), "JPEG", "CMYK")
    small, clear = pixels(4, 9, 11), pixels(5, 9, 11, 4)
    deep = small.astype(np.uint16) * 256 + pixels(6, 9, 11)
    more_frames = {"save_all": True, "append_images": [Image.fromarray(pixels(7, 9, 11))]}
    return {
        "420.jpg": halved,
        "422.jpg": saved(pixels(1), "JPEG", subsampling=1),
        "444.jpg": saved(pixels(1), "JPEG", subsampling=0),
        "grey.jpg": saved(pixels(1), "JPEG", "L"),
        "progressive.jpg": progressive,
        "cmyk.jpg": inks,
        "cmyk_unmarked.jpg": without_segment(inks, b"\xff\xee"),
        "stray_bytes.jpg": halved.replace(b"\xff\xc4", b"\0\1\2\xff\xc4", 1),
        "trailing_bytes.jpg": halved + b"\xff\xda more",
        "short_scan.jpg": halved[:-500] + END,
        "cut.jpg": halved[:-500],
        "no_end.jpg": halved[:-2],
        "progressive_no_end.jpg": progressive[:-2],
        "plain.png": tf.io.encode_png(small).numpy(),
        "srgb.png": with_chunk(small, b"sRGB", b"\1"),
        "gamma.png": with_chunk(clear, b"gAMA", struct.pack(">I", 55555)),
        "linear.png": with_chunk(small, b"gAMA", struct.pack(">I", 100000)),
        "deep.png": tf.io.encode_png(deep).numpy(),
        "deep_gamma.png": with_chunk(deep, b"gAMA", struct.pack(">I", 45455)),
        "no_trailer.gif": saved(small // 64 * 64, "GIF")[:-1],
        "lossy.webp": saved(pixels(1), "WEBP"),
        "lossy_alpha.webp": saved(clear, "WEBP"),
        "lossless_alpha.webp": saved(clear, "WEBP", lossless=True),
        "animated.webp": saved(small, "WEBP", lossless=True, **more_frames),
    }


def calls(names: list[str]) -> Iterator[Call]:
    """Each is an op, a file, a crop window or nothing, and attributes."""
    methods, ratios = ["", "INTEGER_ACCURATE"], [1, 2, 4, 8]
    for name, method, ratio, fancy in itertools.product(["420.jpg", "422.jpg"], methods, ratios, [True, False]):
        yield "DecodeJpeg", name, [], {"dct_method": method, "ratio": ratio, "fancy_upscaling": fancy}
    yield "DecodeJpeg", "420.jpg", [], {"dct_method": "FLOAT"}
    for window, ratio in itertools.product([[3, 5, 9, 7], [17, 18, 11, 6], [0, 0, 37, 27]], [1, 2]):
        yield "DecodeAndCropJpeg", "420.jpg", window, {"ratio": ratio}
    for name, fraction in itertools.product(["cut.jpg", "no_end.jpg", "progressive_no_end.jpg"], [0.1, 0.8]):
        for more in [{}, {"channels": 1}, {"ratio": 2}, {"fancy_upscaling": False}]:
            yield "DecodeJpeg", name, [], {"acceptable_fraction": fraction, **more}
    for name in ["no_end.jpg", "progressive_no_end.jpg"]:
        yield "DecodeJpeg", name, [], {"try_recover_truncated": True}
    for name in ["420.jpg", "cmyk.jpg", "cut.jpg"]:
        yield "ExtractJpegShape", name, [], {}
    for name in names:
        for channels in [0, 1, 3]:
            yield "DecodeImage", name, [], {"channels": channels}
        yield "DecodeImage", name, [], {"channels": int(name.endswith("png")), "dtype": tf.uint16}
        if name.endswith("webp"):
            yield "DecodeWebP", name, [], {}
            yield "DecodeImage", name, [], {"expand_animations": False}
    for name in ["420.jpg", "grey.jpg"]:
        for attrs in [{}, {"quality": 0}, {"quality": 100}, {"quality": 101}, {"progressive": True},
                      {"optimize_size": True}, {"chroma_downsampling": False}, {"format": "rgb"},
                      {"density_unit": "cm", "x_density": 7, "xmp_metadata": "<x/>"}]:  # fmt: skip
            yield "EncodeJpeg", name, [], attrs
        yield "EncodeJpegVariableQuality", name, [40], {}


def result(op: str, file: bytes, numbers: list[int], attrs: dict[str, Any]) -> str:
    """The shape and a sum that weighs each sample by its place, or the status code. An encoder takes decoded pixels."""
    try:
        if op == "EncodeJpeg":
            output = tf.raw_ops.EncodeJpeg(image=tf.io.decode_jpeg(file), **attrs)
        elif op == "EncodeJpegVariableQuality":
            output = tf.raw_ops.EncodeJpegVariableQuality(images=tf.io.decode_jpeg(file), quality=numbers[0])
        else:
            output = getattr(tf.raw_ops, op)(contents=file, **({"crop_window": numbers} if numbers else {}), **attrs)
    except tf.errors.InvalidArgumentError:
        return "INVALID_ARGUMENT"
    samples = np.frombuffer(output.numpy(), np.uint8) if output.dtype == tf.string else output.numpy()
    return f"{list(samples.shape)} {sum(place * int(sample) for place, sample in enumerate(samples.flat, 1))}"


def statement(op: str, numbers: list[int], attrs: dict[str, Any]) -> str:
    first = "pixels" if op.startswith("Encode") else "file"
    inputs = [first] + ([str(numbers if len(numbers) > 1 else numbers[0])] if numbers else [])
    spelled = [f"{name}={'u16' if name == 'dtype' else json.dumps(value)}" for name, value in attrs.items()]
    return "pixels = DecodeJpeg(file); " * (first == "pixels") + " ".join([f"{op}({', '.join(inputs)})", *spelled])


if __name__ == "__main__":
    contents = files()
    for name, content in contents.items():
        (HERE / name).write_bytes(content)
    lines = [
        f"{name}: {statement(op, numbers, attrs)} => {result(op, contents[name], numbers, attrs)}\n"
        for op, name, numbers, attrs in calls(list(contents))
    ]
    (HERE / "recorded.txt").write_text("".join(lines))
