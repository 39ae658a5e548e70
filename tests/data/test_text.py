import gzip
import json

import jax.numpy as jnp
import numpy as np
import pytest

from cljax import data, recipes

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


@pytest.mark.slow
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


def test_copies_of_a_document_stay_on_one_side(read):
    stream = read({"a.jsonl": jsonl(GERMAN * 3)}, test=0.3)
    assert len(tested := documents(stream.test[0])) == 9
    assert not set(tested) & set(documents(stream.train[0]))
    with pytest.raises(ValueError, match="Copies count as one"):
        read({"a.txt": "the same\n" * 9})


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
        ({"b.jsonl": '{"text": ["a"]}'}, {}, "has a list in the field 'text', where a string"),
        ({"b.jsonl": '{"text": null}'}, {}, "has null in the field 'text'"),
        ({"b.jsonl": '{"text": "a", "split": "test"}\n{"text": "b"}'}, {}, "Line 2 .* no split"),
        ({"b/test.txt": "a\nb", "b/more.txt": "c"}, {}, r"more\.txt for no split"),
        ({"a_test.txt": "a\nb"}, {}, "may be held out from a.jsonl"),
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


TRAIN, TEST = ENGLISH[:15], ENGLISH[15:]
PARAGRAPHS = "\n\n".join


@pytest.mark.parametrize(
    "files",
    [
        {"a/train.jsonl": jsonl(TRAIN), "a/test.jsonl": jsonl(TEST)},
        {"a/train.txt": PARAGRAPHS(TRAIN), "a/test.txt": PARAGRAPHS(TEST)},
        {"train/a.jsonl": jsonl(TRAIN), "test/a.jsonl": jsonl(TEST)},
        {"train.jsonl": jsonl(TRAIN), "test.jsonl.gz": gzip.compress(jsonl(TEST).encode())},
        {"a.train.txt": PARAGRAPHS(TRAIN), "a.valid.txt": PARAGRAPHS(TEST)},
        {f"a/{'train' if x in TRAIN else 'test'}/{i:02}.txt": x for i, x in enumerate(ENGLISH)},
        {
            "a.jsonl": "\n".join(
                json.dumps({"text": x, "split": "train" if x in TRAIN else "test"}) for x in ENGLISH
            )
        },
    ],
)
def test_the_users_split_is_the_split(read, files):
    stream = read(files)
    assert stream.num_tasks == 1
    assert (documents(stream.train[0]), documents(stream.test[0])) == (TRAIN, TEST)


@pytest.mark.parametrize("options", [{}, {"eval_only": "general"}, {"anchored": "general"}])
def test_no_task_trains_on_what_another_is_tested_on(read, options):
    shared, general, news = ([f"{name} {i}" for i in range(100)] for name in "abc")
    files = {"general.jsonl": jsonl(general + shared), "news.jsonl": jsonl(shared + news * 2)}
    stream = read(files, validation=0.1, **options)
    held = {x for part in (stream.test, stream.validation) for t in part for x in documents(t)}
    trained = {x for t in (*stream.train, *(stream.anchored or ())) for x in documents(t)}
    assert held & set(shared) and not held & trained


def test_in_order_of_time_the_end_is_held_out(read):
    stream = read({"a.jsonl": jsonl(ENGLISH)}, validation=0.1, shuffle=False)
    parts = [documents(x[0]) for x in (stream.train, stream.validation, stream.test)]
    assert parts == [ENGLISH[:16], ENGLISH[16:18], ENGLISH[18:]]


LINES = [f"This is line {i} of a long list." for i in range(2000)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "A title\n\n" + "\n".join(LINES)},
        {"a.txt": " ".join(LINES)},
        {"a/book.txt": "\n".join(LINES), "a/note.txt": "A note"},
        {"a.jsonl": jsonl(["\n".join(LINES[:1200]), "\n".join(LINES[1200:]), "A title"])},
    ],
)
def test_about_a_tenth_of_the_text_is_tested_however_uneven_its_documents(read, files):
    stream = read(files)
    train, test = (
        (part[0].batch(jnp.arange(part.sizes[0])).labels >= 0).sum()
        for part in (stream.train, stream.test)
    )
    assert 0.06 < test / (train + test) < 0.14


@pytest.mark.parametrize("context", [4, 64])
def test_a_templates_start_is_context_and_its_end_comes_once(read, context):
    start, end = 257, 256
    wrap = data.Tokenizer(lambda xs: [[start, *x.encode(), end] for x in xs], 258, end, "wrap")
    files = {"a/train.txt": "one\ntwo\nthree", "a/test.txt": "four"}
    task = read(files, context, tokenizer=wrap).train[0]
    batch = task.batch(jnp.arange(int(task.size)))
    assert batch.labels[batch.labels >= 0].tolist() == [*b"one", end, *b"two", end, *b"three", end]
    assert (batch.inputs[:, 0] == start).all() and (batch.inputs >= 0).all()


@pytest.mark.parametrize("damage", [lambda x: x[: len(x) // 8 * 4], lambda x: bytes(len(x))])
def test_a_damaged_cache_is_made_again(read, damage, tmp_path):
    expected = documents(read({"a.jsonl": jsonl(ENGLISH)}).train[0])
    cached = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    for some in (*([file] for file in cached), cached):
        for file in some:
            file.write_bytes(damage(file.read_bytes()))
        assert documents(read({"a.jsonl": jsonl(ENGLISH)}).train[0]) == expected


def test_the_default_budget_follows_the_corpus(tmp_path):
    def steps_and_passes(lines):
        folder = write(tmp_path / str(lines), {"a.txt": "\n".join(LINES[:lines]) * 9})
        config = recipes.configure("sgd", "text", data=str(folder), context=16)
        options = recipes.training_options(config, stream := recipes.make_stream(config))
        return options["steps"], options["steps"] * options["batch_size"] / stream.train.sizes[0]

    assert 9 < steps_and_passes(16)[1] < 11 and steps_and_passes(2000)[0] == 500
