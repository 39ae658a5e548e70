"""Finds the image files below a folder, with the class and the split of each."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from PIL import Image

from cljax._errors import InputError
from cljax.data._pictures import FORMATS
from cljax.data._splits import is_holdout, split_named, split_spelt, visible

Labelled: TypeAlias = dict[Path, str]  # each image with its class

_PLAIN = ("train", "training", "test", "testing", "val", "valid", "validation")  # by preference
_LISTS = (".txt", ".csv", ".tsv", ".lst")
_ARRANGE = "Arrange the images as train/CLASS/ and test/CLASS/, or as CLASS/ alone"

_log = logging.getLogger("cljax")


def find_images(root: Path) -> dict[str, Labelled]:
    """Finds each split's images. Validation stands in for a missing test split, as in ImageNet."""
    inside = _folders(root)
    if named := _split_folders(inside):
        splits = {split: _classes(_unpacked(folder)) for split, folder in named.items()}
    elif len(inside) == 1 and _folders(inside[0]):
        lists = _lists(root)
        splits = find_images(inside[0])
        return (
            _with_test(_by_lists(splits["train"], lists) or splits) if len(splits) == 1 else splits
        )
    else:
        _refuse_splits_as_classes(root)
        files = _classes(root)
        splits = _by_paths(root, files) or _by_lists(files, _lists(root)) or {"train": files}
    known = set(splits["train"].values())
    for file, label in (pair for own in splits.values() for pair in own.items()):
        if label not in known:
            raise InputError(
                f"{file} is of the class {label!r}, which has no training image. Give a class's "
                "folder one name in every split."
            )
    return _with_test(splits)


def has_images(root: Path) -> bool:
    """Says whether any folder below `root` holds an image."""
    return any(_is_image(file) for folder in _folders(root) for file in _walk(folder))


def image_files(path: Path) -> list[Path]:
    """Lists the images at any depth of a folder, or a file itself if it is one."""
    return [file for file in (_walk(path) if path.is_dir() else [path]) if _is_image(file)]


def _with_test(splits: dict[str, Labelled]) -> dict[str, Labelled]:
    stands_in = "validation" in splits and "test" not in splits
    return {"train": splits["train"], "test": splits["validation"]} if stands_in else splits


def _split_folders(inside: list[Path]) -> dict[str, Path]:
    """The folders that hold each split's classes, if these are such."""
    named: dict[str, list[Path]] = {}
    for folder in sorted(inside, key=lambda folder: _preference(folder.name)):
        if _folders(folder) and (split := split_named(folder.name)):
            named.setdefault(split, []).append(folder)
    # A class may be called "train", or "train_station" and have folders of its own.
    train = named.get("train", [])
    if not train or (len(named) == 1 < len(inside) and train[0].name.lower() not in _PLAIN):
        return {}
    if len(train) > 1 and train[0].name.lower() not in _PLAIN:
        raise InputError(f"Both {train[0]} and {train[1]} may be the training split. Move one.")
    found = {split: folders[0] for split, folders in named.items()}
    for folder in (folder for folder in inside if folder not in found.values()):
        if len(found) == 1 and _names_in(folder) & _names_in(train[0]):
            raise InputError(
                f"{folder} has classes of {train[0]}. Name it test or val, or move it away."
            )
        _log.warning("%s is not used.", folder)
    return found


def _preference(name: str) -> int:
    return _PLAIN.index(name.lower()) if name.lower() in _PLAIN else len(_PLAIN)


def _unpacked(folder: Path) -> Path:
    """Archives often hold `train/train/cats`."""
    inside = _folders(folder)
    return _unpacked(inside[0]) if len(inside) == 1 and _folders(inside[0]) else folder


def _refuse_splits_as_classes(root: Path) -> None:
    """A train is a vehicle too, so only a test or validation folder gives the splits away."""
    classes = _folders(root)
    for folder in classes:
        if split_spelt(folder.name) in ("test", "validation") or is_holdout(folder.name):
            raise InputError(f"{folder} sounds like a split, and would be a class. {_ARRANGE}.")
    if len({split_named(folder.name) for folder in classes} - {None}) > 1 and all(
        split_named(folder.name) for folder in classes
    ):
        raise InputError(f"The folders in {root} sound like splits, with no classes. {_ARRANGE}.")


def _classes(split: Path) -> Labelled:
    if not (classes := _folders(split)):
        raise InputError(f"{split} must hold a folder of images for each class.")
    if nested := [folder for folder in classes if not all(map(split_named, _names_in(folder)))]:
        names = ", ".join(folder.name for folder in classes[:4])
        message = "The classes are the folders in %s (%s), not those in %s. %s."
        _log.warning(message, split, names, nested[0].name, _ARRANGE)
    files: Labelled = {}
    skipped = [path for path in visible(split) if not path.is_dir() and not _is_list(path)]
    for folder in classes:
        found = list(_walk(folder))
        images = [file for file in found if _is_image(file)]
        if not images:
            raise InputError(f"The class {folder} has no image in {', '.join(FORMATS)}.")
        files |= dict.fromkeys(images, folder.name)
        skipped += [file for file in found if file not in files]
    if skipped:
        _log.warning("Skipped %d files that are no class's images: %s.", len(skipped), skipped[0])
    return files


def _by_paths(root: Path, files: Labelled) -> dict[str, Labelled]:
    """The split of `cats/test/1.png` or `cats/test_1.png`, if the paths give one."""
    splits: dict[str | None, Labelled] = defaultdict(dict)
    for file, label in files.items():
        *folders, name = file.relative_to(root).parts[1:]
        if (split := next(filter(None, map(split_named, folders)), None)) and folders[1:]:
            raise InputError(f"The class of {file} is unclear. {_ARRANGE}.")
        splits[split or split_named(name)][file] = label
    if "train" in splits and len(splits) > 1 and None not in splits:
        return {str(split): own for split, own in splits.items()}
    held = [file for split in ("test", "validation") for file in splits.get(split, ())]
    if placed := [f for f in held if split_spelt(f.parent.name) and f.parent.parent != root]:
        raise InputError(f"{placed[0]} is in a split, and other images are in none. {_ARRANGE}.")
    return {}


def _by_lists(files: Labelled, lists: list[Path]) -> dict[str, Labelled]:
    """The split that lists of the files give, by their own names or by a cell in each line."""
    if not lists:
        return {}
    by_name = defaultdict(list)
    for file, label in files.items():
        for name in {file.name, file.stem, f"{label}/{file.name}", f"{label}/{file.stem}"}:
            by_name[name].append(file)
    split_of: dict[Path, str] = {}
    for path in lists:
        for line in path.read_text("utf-8-sig", "replace").splitlines():
            line = re.sub(r" \d+\s*$", "", line).replace("\\", "/")
            cells = [cell.strip(" \"'") for cell in re.split("[,;\t]", line)]
            spelt = (split_spelt(cell) for cell in cells[::-1])
            split = split_named(path.name) or next(filter(None, spelt), None)
            cells.sort(key=lambda cell: not _is_image(Path(cell)))  # a label may equal a stem
            names = (name for cell in cells for name in _endings(cell) if name in by_name)
            if not split or not (found := by_name.get(next(names, ""))):
                continue
            if len(found) > 1 or split_of.setdefault(found[0], split) != split:
                raise InputError(
                    f"{path} leaves the split of {found[0]} unclear. List each image once, as "
                    "CLASS/FILE."
                )
    if not set(split_of.values()) - {"train"}:
        return {}
    rest = None if "train" in split_of.values() else "train"
    splits: dict[str, Labelled] = {"train": {}}
    for file, label in files.items():
        if split := split_of.get(file, rest):
            splits.setdefault(split, {})[file] = label
    if unlisted := len(files) - sum(map(len, splits.values())):
        _log.warning("%d images are in no list of %s, and are not used.", unlisted, lists[0].parent)
    return splits


def _endings(path: str) -> tuple[str, str]:
    return "/".join(path.split("/")[-2:]), path.split("/")[-1]


def _lists(root: Path) -> list[Path]:
    return [path for path in visible(root) if _is_list(path)]


def _is_list(path: Path) -> bool:
    return path.suffix.lower() in _LISTS and path.is_file()


def _is_image(file: Path) -> bool:
    return Image.registered_extensions().get(file.suffix.lower()) in FORMATS


def _names_in(folder: Path) -> set[str]:
    return {inner.name for inner in _folders(folder)}


def _folders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def _walk(folder: Path) -> Iterator[Path]:
    for path in visible(folder):
        yield from _walk(path) if path.is_dir() else [path]
