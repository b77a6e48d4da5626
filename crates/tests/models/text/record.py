"""Writes cases.pb: TensorFlow Text's tokenizers on awkward sentences, with the results that it gives.

The graph is laid out as in ../jax. It needs tensorflow-text and sentencepiece. An argument adds that many random sentences.
"""

import contextlib
import io
import random
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.python.ops import fast_wordpiece_tokenizer, ngrams_op, whitespace_tokenizer

LINE = "the cat cats sat unseen on a mat, (twice)! ## ##s a##s <b> Straße İ naïve e\u0301 ½ ﬁ ǅ 東京 кот ᾈ \u00ad \0 😀 \u3000"
PIECES = "[UNK] the cat ##s s ##at un ##seen on a mat , ( ! # ### ##t t ##e e i na ##ive 東 к ##от"
WORDS, VOCABULARY = LINE.split(" "), PIECES.split()
random.seed(0)


def sentence() -> bytes:
    parts = [*(word.encode() for word in WORDS), b"\xff", b"\xe6\x9d", chr(random.randrange(0xD800)).encode()]
    return b"".join(
        random.choice(parts) + random.choice([b"", b" ", b" ", b" \t "]) for _ in range(random.randrange(9))
    )


SENTENCES = [
    b"",
    b"  ",
    " ".join(WORDS).encode(),
    b"cat" + b"s" * 40,
    *(sentence() for _ in range(int([*sys.argv, "12"][1]))),
]
graph = tf.Graph()
session = tf.compat.v1.Session(graph=graph)


def case(name: str, function: Callable[[Any], Any]) -> None:
    with graph.as_default():
        results = tf.nest.flatten(function(tf.constant(SENTENCES, name=f"{name}.x0")), expand_composites=True)
        tf.raw_ops.IdentityN(input=results, name=name)
        session.run(tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS))
        for index, value in enumerate(session.run(results)):
            tf.constant(value, results[index].dtype, name=f"{name}.y{index}")


def trained(**options: Any) -> bytes:
    model = io.BytesIO()
    corpus = [" ".join(random.choices(WORDS[:14], k=6)) for _ in range(200)]
    with TemporaryDirectory() as folder:
        Path(folder, "rules").write_text("FB01\t66 69\n3000\t20\n9\t20\nAD\t\n65 301\tE9\n")
        with contextlib.chdir(folder):
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(corpus),
                model_writer=model,
                normalization_rule_tsv="rules",
                minloglevel=2,
                hard_vocab_limit=False,
                user_defined_symbols=["<b>"],
                **options,
            )
    return model.getvalue()


def pieces(model: bytes, **options: Any) -> Callable[[Any], Any]:
    def there_and_back(x: Any) -> Any:
        tokenizer = text.SentencepieceTokenizer(model, **options)
        tokens = tokenizer.tokenize(x)
        names = [tokenizer.id_to_string([0, 5]), tokenizer.string_to_id(["</s>", "nothing"]), tokenizer.vocab_size()]
        return tokenizer.tokenize_with_offsets(x), tokenizer.detokenize(tokens), names

    return there_and_back


def wordpieces(x: Any) -> Any:
    table = tf.lookup.StaticVocabularyTable(
        tf.lookup.KeyValueTensorInitializer(VOCABULARY, range(len(VOCABULARY)), value_dtype=tf.int64), 1
    )
    forms: list[dict[str, Any]] = [
        {"max_bytes_per_word": 20},
        {"unknown_token": None, "token_out_type": tf.string, "max_bytes_per_word": 20},
        {"split_unknown_characters": True, "max_chars_per_token": 2, "token_out_type": tf.string},
    ]
    words = tf.strings.split(x, " ")
    bert = text.BertTokenizer(table, lower_case=True).tokenize_with_offsets(x)
    return bert, [text.WordpieceTokenizer(table, **form).tokenize_with_offsets(words) for form in forms]


def fast(x: Any, is_split: bool) -> Any:
    tokenizer = text.FastWordpieceTokenizer(
        VOCABULARY, max_bytes_per_word=20, no_pretokenization=is_split, support_detokenization=True
    )
    # One constant serves all uses.
    tokenizer._model = tf.convert_to_tensor(tokenizer._model)
    words = tf.strings.split(x, " ").values if is_split else x
    outputs = fast_wordpiece_tokenizer.gen_fast_wordpiece_tokenizer.fast_wordpiece_tokenize_with_offsets
    return outputs(words, tokenizer._model), tokenizer.detokenize(tokenizer.tokenize(words)[:, 1:])


def trimmed(x: Any) -> Any:
    segments = [tf.strings.split(part) for part in (x, x[::-1], tf.roll(x, 1, 0))]
    numbers = [tf.strings.length(segment) for segment in segments]
    trimmer = text.RoundRobinTrimmer(7)
    return trimmer.trim(segments), trimmer.trim(numbers), trimmer.generate_mask(numbers)


def scripts(x: Any) -> Any:
    points = tf.strings.unicode_decode(x, "UTF-8")
    old = whitespace_tokenizer.gen_whitespace_tokenizer.whitespace_tokenize_with_offsets
    tokens = [text.UnicodeScriptTokenizer(keeps).tokenize_with_offsets(x) for keeps in (False, True)]
    return (
        tokens,
        old(points.values, points.row_splits),
        tf.strings.unicode_script([-1, 0x378, 0xD800, 0x110000, *range(0, 0x20000, 997)]),
    )


def grams(x: Any) -> Any:
    join = ngrams_op.gen_ngrams_op.tf_text_ngrams_string_join
    words = tf.strings.split(x)
    return join(words.values, [words.row_splits], 2, -1, "+"), join(words.to_tensor()[:3, :4], [], 3, -1, "")[0]


case(
    "normal_forms",
    lambda x: [text.case_fold_utf8(x), *(text.normalize_utf8(x, form) for form in ("NFC", "NFD", "NFKC", "NFKD"))],
)
case("patterns", lambda x: [text.regex_split_with_offsets(x, r"\s+|[,!]|^t", kept) for kept in ("", ",|t")])
case(
    "spaces",
    lambda x: [text.WhitespaceTokenizer().tokenize_with_offsets(x), text.ByteSplitter().split_with_offsets(x[:4])],
)
case("scripts", scripts)
case("wordpieces", wordpieces)
case("fast_words", lambda x: fast(x, True))
case("fast_text", lambda x: fast(x, False))
case("fast_normalizer", lambda x: text.FastBertNormalizer(False).normalize_with_offsets(x))
case("trimmed", trimmed)
case("grams", grams)
case("unigram", pieces(trained(vocab_size=45), add_eos=True))
case(
    "unigram_reversed",
    pieces(trained(vocab_size=45, treat_whitespace_as_suffix=True), add_bos=True, reverse=True, out_type=tf.string),
)
case(
    "pairs",
    pieces(trained(vocab_size=310, model_type="bpe", byte_fallback=True, remove_extra_whitespaces=False), add_bos=True),
)
case("words", pieces(trained(vocab_size=12, model_type="word")))
case("letters", pieces(trained(vocab_size=20, model_type="char", add_dummy_prefix=False)))
with graph.as_default():
    tf.compat.v1.tables_initializer()
Path(__file__).with_name("cases.pb").write_bytes(graph.as_graph_def().SerializeToString())
