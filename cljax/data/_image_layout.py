"""Finds the image files below a folder, with the class and the split of each."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from PIL import Image

from cljax._errors import InputError
from cljax.data._parts import is_holdout, part_named, part_spelt, visible
from cljax.data._pictures import FORMATS

Labelled: TypeAlias = dict[Path, str]  # each image with its class

_PLAIN = ("train", "training", "test", "testing", "val", "valid", "validation")  # by preference
_LISTS = (".txt", ".csv", ".tsv", ".lst")
_ARRANGE = "Arrange the images as train/CLASS/ and test/CLASS/, or as CLASS/ alone"

_log = logging.getLogger("cljax")


def find_images(root: Path) -> dict[str, Labelled]:
    """By part. Without a test part, validation stands for it, as in ImageNet."""
    inside = _folders(root)
    if named := _split_folders(inside):
        parts = {part: _classes(_unpacked(folder)) for part, folder in named.items()}
    elif len(inside) == 1 and _folders(inside[0]):
        lists = _lists(root)
        parts = find_images(inside[0])
        return _with_test(_by_lists(parts["train"], lists) or parts) if len(parts) == 1 else parts
    else:
        _refuse_splits_as_classes(root)
        files = _classes(root)
        parts = _by_paths(root, files) or _by_lists(files, _lists(root)) or {"train": files}
    known = set(parts["train"].values())
    for file, label in (pair for own in parts.values() for pair in own.items()):
        if label not in known:
            raise InputError(
                f"{file} is of the class {label!r}, which has no training image. Give a class's "
                "folder one name in every split."
            )
    return _with_test(parts)


def has_images(root: Path) -> bool:
    """In any folder below it."""
    return any(_is_image(file) for folder in _folders(root) for file in _walk(folder))


def _with_test(parts: dict[str, Labelled]) -> dict[str, Labelled]:
    stands_in = "validation" in parts and "test" not in parts
    return {"train": parts["train"], "test": parts["validation"]} if stands_in else parts


def _split_folders(inside: list[Path]) -> dict[str, Path]:
    """The folders that hold each part's classes, if these are such."""
    named: dict[str, list[Path]] = {}
    for folder in sorted(inside, key=lambda folder: _preference(folder.name)):
        if _folders(folder) and (part := part_named(folder.name)):
            named.setdefault(part, []).append(folder)
    # A class may be called "train", or "train_station" and have folders of its own.
    train = named.get("train", [])
    if not train or (len(named) == 1 < len(inside) and train[0].name.lower() not in _PLAIN):
        return {}
    if len(train) > 1 and train[0].name.lower() not in _PLAIN:
        raise InputError(f"Both {train[0]} and {train[1]} may be the training split. Move one.")
    found = {part: folders[0] for part, folders in named.items()}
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
        if part_spelt(folder.name) in ("test", "validation") or is_holdout(folder.name):
            raise InputError(f"{folder} sounds like a split, and would be a class. {_ARRANGE}.")
    if len({part_named(folder.name) for folder in classes} - {None}) > 1 and all(
        part_named(folder.name) for folder in classes
    ):
        raise InputError(f"The folders in {root} sound like splits, with no classes. {_ARRANGE}.")


def _classes(part: Path) -> Labelled:
    if not (classes := _folders(part)):
        raise InputError(f"{part} must hold a folder of images for each class.")
    if nested := [folder for folder in classes if not all(map(part_named, _names_in(folder)))]:
        names = ", ".join(folder.name for folder in classes[:4])
        message = "The classes are the folders in %s (%s), not those in %s. %s."
        _log.warning(message, part, names, nested[0].name, _ARRANGE)
    files: Labelled = {}
    skipped = [path for path in visible(part) if not path.is_dir() and not _is_list(path)]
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
    parts: dict[str | None, Labelled] = defaultdict(dict)
    for file, label in files.items():
        *folders, name = file.relative_to(root).parts[1:]
        if (part := next(filter(None, map(part_named, folders)), None)) and folders[1:]:
            raise InputError(f"The class of {file} is unclear. {_ARRANGE}.")
        parts[part or part_named(name)][file] = label
    if "train" in parts and len(parts) > 1 and None not in parts:
        return {str(part): own for part, own in parts.items()}
    held = [file for part in ("test", "validation") for file in parts.get(part, ())]
    if placed := [f for f in held if part_spelt(f.parent.name) and f.parent.parent != root]:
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
    part_of: dict[Path, str] = {}
    for path in lists:
        for line in path.read_text("utf-8-sig", "replace").splitlines():
            line = re.sub(r" \d+\s*$", "", line).replace("\\", "/")
            cells = [cell.strip(" \"'") for cell in re.split("[,;\t]", line)]
            spelt = (part_spelt(cell) for cell in cells[::-1])
            part = part_named(path.name) or next(filter(None, spelt), None)
            cells.sort(key=lambda cell: not _is_image(Path(cell)))  # a label may equal a stem
            names = (name for cell in cells for name in _endings(cell) if name in by_name)
            if not part or not (found := by_name.get(next(names, ""))):
                continue
            if len(found) > 1 or part_of.setdefault(found[0], part) != part:
                raise InputError(
                    f"{path} leaves the split of {found[0]} unclear. List each image once, as "
                    "CLASS/FILE."
                )
    if not set(part_of.values()) - {"train"}:
        return {}
    rest = None if "train" in part_of.values() else "train"
    parts: dict[str, Labelled] = {"train": {}}
    for file, label in files.items():
        if part := part_of.get(file, rest):
            parts.setdefault(part, {})[file] = label
    if unlisted := len(files) - sum(map(len, parts.values())):
        _log.warning("%d images are in no list of %s, and are not used.", unlisted, lists[0].parent)
    return parts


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
