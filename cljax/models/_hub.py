"""Finds a checkpoint's files, in a folder or on Hugging Face."""

import errno
import os
from pathlib import Path
from typing import Any, TypeAlias

from cljax._errors import InputError, first_line

# A file, a folder, or a repository as NAME or NAME@REVISION.
Weights: TypeAlias = str | os.PathLike[str]

TENSORS, CONFIG = "model.safetensors", "config.json"
INDEX = f"{TENSORS}.index.json"  # of a checkpoint in several files
PREPROCESSOR = "preprocessor_config.json"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"


def locate(weights: Weights, name: str = TENSORS) -> Path:
    """Finds a checkpoint's file, downloading it if need be. Others lie beside a named file."""
    if (file := find(weights, name)) is None:
        raise InputError(f"{weights} has no {name}. {_IF_MISSING.get(name, _NAME_ANOTHER)}")
    return file


def find(weights: Weights, name: str) -> Path | None:
    """A file that a checkpoint need not have. A hub that cannot say is an error."""
    if not is_on_hub(weights):
        path = Path(str(weights)).expanduser()
        file = path / name if path.is_dir() else path if name == TENSORS else path.with_name(name)
        return file if file.exists() else None
    if _look_up(weights, name) is not None:
        return first_cached(weights, name)
    import huggingface_hub
    from huggingface_hub import errors

    repository, _, revision = str(weights).partition("@")
    commit = cached_commit(weights) or revision or None
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=commit))
    except Exception as error:  # the client lets its HTTP library's own through
        local = isinstance(error, errors.LocalEntryNotFoundError)
        cause = (error.__cause__ or error) if local else error
        if isinstance(error, errors.EntryNotFoundError) and not local:
            return None
        if _status(cause) == 404 and cached_commit(weights):  # a mirror may not say what is missing
            return None
        raise InputError(_explain(cause, repository, revision, name)) from None


def tensors_or_index(weights: Weights) -> Path:
    """The file with all tensors, or else the index of their shards."""
    cached = first_cached(weights, TENSORS, INDEX) if is_on_hub(weights) else None
    return cached or find(weights, TENSORS) or find(weights, INDEX) or locate(weights)


def is_on_hub(weights: Weights) -> bool:
    """Whether it names a repository. Raises if it can only be a path, and nothing is there."""
    text, path = str(weights), Path(str(weights)).expanduser()
    if os.path.exists(path):
        return False
    name, at, revision = text.partition("@")
    if at and os.path.exists(Path(name).expanduser()):
        raise InputError(f"{name} is on the disk, so it has no revisions. Leave out @{revision}.")
    if path.is_absolute() or path.suffix == ".safetensors" or text.startswith((".", "~")):
        raise InputError(f"There are no weights at {path}.")
    if at and not revision:
        raise InputError(f"{text} needs a commit, a tag or a branch after the @.")
    return True


def cached_commit(weights: Weights) -> str | None:
    """The commit of a repository's files in the cache, from which any others must come too."""
    file = first_cached(weights, CONFIG, TENSORS, INDEX)
    return file.parent.name if file else None


def first_cached(weights: Weights, *names: str) -> Path | None:
    """The first of a repository's files that needs no download."""
    found = (_look_up(weights, name) for name in names)
    return next((Path(x) for x in found if isinstance(x, str) and os.path.exists(x)), None)


def _look_up(weights: Weights, name: str) -> Any:
    """The cached file's path, a mark if the hub has said that it has none, or else None.

    It makes no request, which would hold up every start.
    """
    import huggingface_hub

    repository, _, revision = str(weights).partition("@")
    pinned: dict[str, Any] = {"revision": revision} if revision else {}
    try:
        return huggingface_hub.try_to_load_from_cache(repository, name, **pinned)
    except huggingface_hub.errors.HFValidationError:
        raise InputError(
            f"There are no weights at {weights}, and a name on Hugging Face is OWNER/MODEL."
        ) from None


_NAME_ANOTHER = "Name a checkpoint that has one."
_IF_MISSING = {
    TENSORS: "cljax reads no other format, such as .bin: save the model as safetensors.",
    TOKENIZER: "In transformers, AutoTokenizer's save_pretrained writes one.",
    PREPROCESSOR: "In transformers, AutoImageProcessor's save_pretrained writes one.",
}


def _explain(error: BaseException, repository: str, revision: str, name: str) -> str:
    """Why a download failed, and what to do about it."""
    from huggingface_hub import errors

    page, log_in = f"https://huggingface.co/{repository}", "set HF_TOKEN to your access token"
    status = _status(error)
    if isinstance(error, errors.GatedRepoError):
        return f"{repository} is gated. Accept its terms at {page}, and {log_in}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"{repository!r} is no folder, and Hugging Face has no public model of that name. "
            f"Check the spelling, or for a private model {log_in}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return (
            f"{repository} has no revision {revision or 'that the cache names'}. After the @, "
            f"give a commit, a tag or a branch from {page}."
        )
    failed = f"Cannot download {name} of {repository}"
    if status == 404:
        return f"{failed}: it was not found (404). Check the spelling, and the files at {page}."
    if status in (401, 403):
        return f"{failed}: access is denied ({status}). Check that HF_TOKEN may read {page}."
    if status is not None:
        return f"{failed}: Hugging Face answered {status}. Try again later, or see {page}."
    offline = "To work offline, put its files in a folder, and name the folder as the weights."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{failed}, since HF_HUB_OFFLINE is set. Unset it. {offline}"
    if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
        return f"{failed} into the cache ({first_line(error)}). Set HF_HOME to another folder."
    return f"{failed}: Hugging Face cannot be reached ({first_line(error)}). {offline}"


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
