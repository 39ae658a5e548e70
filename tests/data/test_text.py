import json

import jax.numpy as jnp
import numpy as np
import pytest

from cljax import data

ENGLISH = [f"Line {i} of a poem,\nwhich has {i * i} words." for i in range(20)]
GERMAN = [f"Grüße Nr. {i}" + "!" * i for i in range(10)]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def jsonl(texts, field="text"):
    return "".join(json.dumps({"id": 1, field: text}) + "\n" for text in texts)


@pytest.fixture
def read(tmp_path):
    def read(files, context=16, **options):
        folder = write(tmp_path / f"corpus{len(list(tmp_path.iterdir()))}", files)
        return data.text(folder, context, cache_dir=tmp_path / "cache", **options)

    return read


def documents(task):
    """Reads them back from the labels, and checks that each input is the label before."""
    batch = task.batch(jnp.arange(int(task.size)))
    inputs, labels = np.ravel(batch.inputs), np.ravel(batch.labels)
    real = int((labels >= 0).sum())
    assert (labels[:real] >= 0).all() and len(labels) - real < batch.labels.shape[1]
    assert inputs[:real].tolist() == [256, *labels[: real - 1]] and labels[real - 1] == 256
    pieces = np.split(labels[:real], np.flatnonzero(labels == 256)[:-1] + 1)
    return [bytes(piece[:-1].tolist()).decode() for piece in pieces]


@pytest.mark.parametrize("context", [1, 7, 500])
def test_every_document_is_whole_and_in_one_split(read, context):
    stream = read(
        {"b.jsonl": jsonl(GERMAN), "a.txt": "\n\n".join(ENGLISH)}, context, validation=0.2
    )
    assert stream.classes == (("a",), ("b",)) and stream.num_classes == 257
    for task, texts in enumerate((ENGLISH, GERMAN)):
        parts = [documents(x[task]) for x in (stream.train, stream.test, stream.validation)]
        assert sorted(sum(parts, [])) == sorted(texts)
        assert [len(part) / len(texts) for part in parts] == [0.7, 0.1, 0.2]


def test_the_test_documents_follow_the_seed_and_nothing_else(read):
    def tested(texts=ENGLISH, **options):
        return sorted(documents(read({"a.jsonl": jsonl(texts)}, test=0.3, **options).test[0]))

    assert tested() == tested(ENGLISH[::-1], context=9, validation=0.2) != tested(seed=1)


def test_copies_of_a_document_stay_on_one_side_or_the_user_is_told(read):
    stream = read({"a.jsonl": jsonl(GERMAN * 3)}, test=0.3)
    assert len(tested := documents(stream.test[0])) == 9 and not stream._doubts
    assert not set(tested) & set(documents(stream.train[0]))
    assert "a has so few different" in read({"a.txt": "the same\n" * 9})._doubts[0]


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\ufeff" + "\n\n".join(ENGLISH).replace("\n", "\r\n") + "\r\n"},
        {"a.TXT": "\n" + "\n \n\n".join(ENGLISH).replace("\n", "\r")},
        {"a.jsonl": "\ufeff" + jsonl([*ENGLISH, " "]).replace("\n", "\r\n\r\n")},
        {"a.jsonl": "\n".join(json.dumps(text.replace("\n", "\r\n")) for text in ENGLISH)},
        {f"a/{i // 10}/{i:02}.txt": f"{text}\n" for i, text in enumerate(ENGLISH)}
        | {"a/.DS_Store": b"\0", "a/Thumbs.db": b"\0", "__MACOSX/x": b"\0"},
    ],
)
def test_files_as_people_save_them_give_the_same_stream(read, files):
    clean, found = read({"a.jsonl": jsonl(ENGLISH)}), read(files)
    assert found.classes == clean.classes
    np.testing.assert_array_equal(found.train._source.inputs, clean.train._source.inputs)


def test_a_lone_file_with_no_blank_line_has_a_document_on_each(read):
    stream = read({"a.txt": "\n".join(GERMAN)})
    assert sorted(documents(stream.train[0]) + documents(stream.test[0])) == sorted(GERMAN)


def test_a_corpus_is_tokenised_once_for_each_content_and_can_stay_mapped(read):
    seen = []

    def encode(texts):
        seen.extend(texts)
        return [list(text.encode()) for text in texts]

    options = {"tokenizer": data.Tokenizer(encode, 257, 256, "mine"), "field": "body"}
    first = read({"a.jsonl": jsonl(GERMAN, "body")}, **options)
    again = read({"z.jsonl": jsonl(GERMAN, "body")}, 5, on_host=True, **options)
    assert seen == GERMAN and isinstance(again.train._source.host, np.memmap)
    assert documents(again.train[0]) == documents(first.train[0])
    read({"a.jsonl": jsonl(GERMAN[1:], "body")}, **options)
    assert len(seen) == 19


def test_tasks_that_are_only_evaluated_or_anchored_are_in_no_stage(read):
    files = {f"{name}.jsonl": jsonl([name + text for text in GERMAN]) for name in "abcd"}
    stream = read(files, eval_only=["a"], anchored="c")
    assert stream.schedule == ((1,), (3,)) and len(stream.test) == 4
    assert [int(task.index) for task in stream.anchored] == [2]
    assert documents(stream.anchored[0]) == documents(read(files).train[2])


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"b/.hidden": ""}, {}, r"task .*/b is empty"),
        ({"b.txt": " \n"}, {}, r"task .*/b\.txt is empty"),
        ({"b/x.png": b"\x89PNG"}, {}, r"/b/x\.png is not a text file"),
        ({"b/x.txt": b"fine\n\x89PNG", "b/y.txt": "y"}, {}, r"Line 2 of .*/b/x\.txt is not text"),
        ({"b.txt": "a\n\nb".encode("utf-16-le")}, {}, r"Line 1 of .*/b\.txt is not text in UTF-8"),
        ({"b.jsonl": '{"text": "a"}\n{"text": "b'}, {}, r"Line 2 of .*/b\.jsonl is not JSON"),
        ({"b.jsonl": '{"text": "\\ud800"}'}, {}, r"Line 1 of .*/b\.jsonl is not text"),
        (
            {"b.jsonl": jsonl(GERMAN, "body")},
            {},
            "no text in the field 'text'. It has 'id', 'body'",
        ),
        ({"b.txt": "one line"}, {}, r"/b\.txt has too few documents, 1"),
        ({"a/x.txt": "x"}, {}, "two tasks named 'a'"),
        ({}, {"anchored": ["aa"]}, "Unknown task 'aa'. Did you mean 'a'"),
        ({}, {"eval_only": ["a"]}, "Leave one to train"),
        ({}, {"tokenizer": data.Tokenizer(lambda t: [[7]] * len(t), 5, 0, "")}, "gave 7 in"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, files, options, message):
    for _ in range(2):  # the first leaves nothing in the cache that would hide it
        with pytest.raises(ValueError, match=message):
            read({"a.jsonl": jsonl(ENGLISH)} | files, **options)
