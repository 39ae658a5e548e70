"""Arrays in an `.npz` or in `.npy` files, told apart by their names."""

import contextlib
import functools
import logging
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from cljax._errors import InputError, first_line
from cljax.data._dataset import Dataset, check_fits
from cljax.data._labels import one_each
from cljax.data._split_arrays import stated_split
from cljax.data._splits import SPLITS, is_holdout, letters, split_named, visible, with_validation

Keys = dict[str, tuple[str, str]]  # by split: the names of its inputs and of its labels
Load = Callable[[str], np.ndarray]

# Among several, an earlier pattern wins.
_INPUTS = "x", "xs|images?|imgs?|inputs?|features?|feats|embeddings?|samples|data"
_LABELS = "y", "ys|labels?|lbls?|targets?", "class|classes"
_PLAIN = ("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y")

_log = logging.getLogger("cljax")


def read_arrays(path: Path, label: str | None, shuffle: bool) -> Dataset:
    """Reads an archive, or a folder's `array_files`."""
    splits = named_splits(path, label)
    try:
        dataset = Dataset(*splits["train"], *splits.get("test", ()), shuffle=shuffle)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if "validation" not in splits:
        return dataset
    return with_validation(dataset, lambda: splits["validation"])


def named_inputs(path: Path) -> np.ndarray:
    """Reads inputs that need no labels: the one array, or the one with a name of inputs."""
    names, load = _arrays_in(path)
    found = [name for split in (None, *SPLITS) for name in _candidates(names, _INPUTS, split)]
    if len(found := list(names) if len(names) == 1 else found) != 1:
        raise InputError(f"{path} must hold one array of inputs, as x. It has {', '.join(names)}.")
    return load(found[0])


def array_files(folder: Path) -> dict[str, Path]:
    """A folder's arrays by name. `test/x.npy`, or `x` in `test.npz`, is named `test_x`."""
    files: dict[str, Path] = {}
    for path in visible(folder) if folder.is_dir() else ():
        if path.suffix == ".npy":
            files[path.stem] = path
        elif not (split := "holdout" if is_holdout(path.name) else split_named(path.name)):
            continue
        elif path.suffix == ".npz" or path.is_dir():
            for name, file in _inside(path).items():
                name = name if split_named(name) == split else f"{split}_{name}"
                if (first := files.setdefault(name, file)) != file:
                    raise InputError(f"Both {first} and {file} may be the {split} split. Move one.")
    return files


def _arrays_in(path: Path) -> tuple[Collection[str], Load]:
    """Names the arrays of a file or a folder, and gives a function that reads one."""
    files = array_files(path) if path.is_dir() else _inside(path)

    @functools.cache
    def load(name: str) -> np.ndarray:
        try:
            if files[name].suffix == ".npy":
                return np.lib.format.open_memmap(files[name], "r")
            with _opened(files[name]) as archive:
                return archive[name if name in archive else name.partition("_")[2]]
        except Exception as error:  # zip, zlib and the header's parser each have their own
            why = f"{first_line(error)}. It is cut short or damaged, so copy or save it again"
            if "object" in str(error).lower():
                why = "it holds Python objects, and nothing is unpickled. Save y.astype(str)"
            raise InputError(f"Cannot read {name} of {path}: {why}.") from None

    return files, load


def _inside(path: Path) -> dict[str, Path]:
    if path.is_dir():
        return {file.stem: file for file in visible(path) if file.suffix == ".npy"}
    if path.suffix == ".npy":
        return {path.stem: path}
    with _opened(path) as archive:
        return dict.fromkeys(archive.files, path)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with zipfile.ZipFile(path) as entries:
            size = sum(entry.file_size for entry in entries.infolist())
        archive = np.load(path, allow_pickle=False)
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{path} is not a table (.csv or .tsv), a folder, nor a whole .npz file: "
            f"{first_line(error)}. Copy it again, or save it as one of those."
        ) from None
    with archive:
        check_fits(size, str(path))
        yield archive


def name_a_dataset(names: Collection[str], label: str | None) -> bool:
    """Whether inputs and labels are both among them, so that they are no stray files."""
    found = [_candidates(names, role, "train") for role in (_INPUTS, _label_patterns(label))]
    whole = [_candidates(names, role, None) for role in (_INPUTS, _label_patterns(label))]
    return all(found) or all(whole)


def named_splits(path: Path, label: str | None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Gives the inputs and labels of each split, as they are stored."""
    names, array = _arrays_in(path)
    if set(names) in ({"arr_0", "arr_1"}, {f"arr_{i}" for i in range(4)}) and label is None:
        keys = _keys_by_shape({name: np.shape(array(name)) for name in sorted(names)})
        _log.info("%s", "; ".join(f"{split}: x is {x}, y is {y}" for split, (x, y) in keys.items()))
    else:
        keys = _keys(path, names, label)
    if not keys:
        wanted = f"an array {label!r} beside the inputs" if label else "x and y"
        raise InputError(
            f"{path} must hold {wanted}, or x_train, y_train, x_test and y_test, or arrays of such "
            f"usual names as images and labels. It has {', '.join(names) or 'nothing'}."
        )
    splits = {split: (array(x), array(y)) for split, (x, y) in keys.items()}
    unused = [name for name in names if not any(name in pair for pair in keys.values())]
    try:
        if len(splits) == 1 and unused:
            splits, unused = _divided(*splits["train"], unused, array)
        if "test" not in splits and (held := list(filter(is_holdout, unused))):
            raise InputError(f"{held[0]} may be for tests or for validation. Name it test or val.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if unused:
        _log.warning("%s of %s: not used.", ", ".join(unused), path)
    return splits


def _divided(
    x: np.ndarray, y: np.ndarray, others: list[str], load: Load
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], list[str]]:
    """The splits, by any of the `others` that state a split, and the names that are left."""
    rows, used = stated_split(others, load, len(np.atleast_1d(x)))
    if not rows:
        return {"train": (x, y)}, others
    check_fits(x.nbytes, "The copy that holds test examples out")
    y = one_each(y, len(x), "y")
    splits = {split: (x[own], y[own]) for split, own in rows.items()}
    return splits, [name for name in others if name not in used]


def _plain_keys(names: Collection[str]) -> Keys:
    stored = {name.lower(): name for name in names}
    layout = next((keys for keys in _PLAIN if set(keys) <= set(stored)), ())
    if (set(stored) - set(layout)) & set(_PLAIN[0]):
        return {}
    pairs = zip(("train", "test"), layout[::2], layout[1::2], strict=False)
    return {split: (stored[x], stored[y]) for split, x, y in pairs}


def _keys(path: Path, names: Collection[str], label: str | None) -> Keys:
    """Empty if there are none, or if a training or test split lacks its inputs or labels."""

    def one(role: tuple[str, ...], split: str | None) -> str | None:
        if len(found := _candidates(names, role, split)) > 1:
            remedy = "Keep one" if role == _INPUTS else "Name the labels with label=NAME"
            raise InputError(f"{path} has both {found[0]} and {found[1]}. {remedy}.")
        return found[0] if found else None

    plain = {} if label else _plain_keys(names)
    keys = dict(plain)
    for split in [split for split in SPLITS if split not in plain]:
        x, y = one(_INPUTS, split), one(_label_patterns(label), split)
        if split == "train" and not (x or y):
            x, y = one(_INPUTS, None), one(_label_patterns(label), None)
            others = [name for name in names if name != y]
            x = x or (others[0] if y and len(others) == 1 else None)
        if x and y:
            keys[split] = x, y
        elif not plain and (split == "train" or (split == "test" and (x or y))):
            return {}
        elif split == "validation" and (x or y):
            lacks = "labels" if x else "inputs"
            raise InputError(f"{path} has {x or y} without its {lacks}. Add them, or leave it out.")
    return keys


def _label_patterns(label: str | None) -> tuple[str, ...]:
    """`label` may be one split's name for them, such as `train_fine`, or just `fine`."""
    splits = "|".join(SPLITS.values())
    if label is None:
        return _LABELS
    return letters(label), re.sub(f"^({splits})|({splits})$", "", letters(label))


def _candidates(names: Collection[str], role: tuple[str, ...], split: str | None) -> list[str]:
    for words in role:
        pattern = f"({SPLITS[split]})(set)?({words})|({words})({SPLITS[split]})" if split else words
        if found := [name for name in names if re.fullmatch(pattern, letters(name))]:
            return found
    return []


def _keys_by_shape(shapes: dict[str, tuple[int, ...]]) -> Keys:
    """Unnamed ones are x and y; x, y, x and y; or x, x, y and y, as `train_test_split` gives."""
    a, b, *rest = shapes
    if not rest:
        return {"train": (b, a) if len(shapes[a]) == 1 else (a, b)}
    c, d = rest
    if shapes[a][1:] == shapes[b][1:]:
        return {"train": (a, c), "test": (b, d)}
    return {"train": (a, b), "test": (c, d)}
