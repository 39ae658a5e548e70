"""A model's folder. One file names the present version and the one before, and is replaced last."""

import contextlib
import io
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from cljax._errors import InputError
from cljax._files import damaged, in_bucket, read_json, staged, write_json
from cljax._locks import locked
from cljax._predictor import serial
from cljax._predictor.predictor import Predictor
from cljax.models._identity import copy_checkpoint, weights_identity

FORMAT = 1
_INDEX = "model.json"
_PARTS = re.compile(r"arrays-[0-9a-f]{12}\.npz|weights-[0-9a-f]{12}|\.(partial|model\.json\.\d+)")


class ModelFolder:
    """Whatever writes must do so within `updating`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if in_bucket(path):
            raise InputError(f"A model is kept on a disk, not in {path}. Copy its folder instead.")
        self.path = Path(path).expanduser()
        self._index = epath.Path(self.path, _INDEX)

    @property
    def has_model(self) -> bool:
        return self._index.exists()

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """Refuses a folder that is in use, or that holds other files than a model's."""
        is_new = not self.path.exists()
        try:
            with locked(epath.Path(self.path), "update"):
                names = (file.name for file in self.path.iterdir() if file.name[0] != ".")
                others = [name for name in names if not _PARTS.fullmatch(name)]
                if others and not self.has_model:
                    raise InputError(
                        f"{self.path} holds {others[0]} and no model. Choose another folder."
                    )
                yield
        finally:
            with contextlib.suppress(OSError):
                if is_new:
                    self.path.rmdir()  # if nothing was saved

    def described(self, version: str = "model") -> dict[str, Any]:
        """Reads what `serial.describe` said of the "model", or of the "previous" one."""
        if not self.has_model:
            raise InputError(f"{self.path} holds no model. cljax learn or an estimator saves one.")
        if (found := self._versions().get(version)) is None:
            raise InputError(f"{self.path} holds no earlier version of its model.")
        return found

    def load(self, version: str = "model", network: Any = None) -> Predictor:
        described = self.described(version)
        try:
            weights = self._weights(described["weights"])
            return serial.rebuild(described, self._arrays(described["arrays"]), weights, network)
        except KeyError as error:
            raise damaged(self._index, f"it has no {error}", "make the model anew") from None

    def save(self, model: Predictor) -> None:
        """The model that was there becomes the previous one."""
        previous = self._versions()["model"] if self.has_model else None
        described, arrays = serial.describe(model)
        np.savez(content := io.BytesIO(), **arrays)  # type: ignore[arg-type]
        file = self.path / f"arrays-{uuid.uuid4().hex[:12]}.npz"
        described["arrays"] = {"file": file.name, "crc32": zlib.crc32(content.getbuffer())}
        try:
            self._keep_weights(model)
            with file.open("wb") as opened:
                opened.write(content.getbuffer())
                opened.flush()
                os.fsync(opened.fileno())
            self._commit(described, previous)
        finally:
            self._remove_unused()

    def undo(self) -> None:
        """Swaps the two versions, so that a second call brings the newer back."""
        previous = self.described("previous")
        self._arrays(previous["arrays"])  # a damaged one must not take a good one's place
        self._commit(previous, self.described())

    def _versions(self) -> dict[str, Any]:
        return read_json(self._index, "model", FORMAT, "make the model anew")

    def _commit(self, model: dict[str, Any], previous: dict[str, Any] | None) -> None:
        write_json({"format": FORMAT, "model": model, "previous": previous}, self._index)

    def _arrays(self, about: dict[str, Any]) -> dict[str, np.ndarray]:
        file = self.path / Path(about["file"]).name
        content = file.read_bytes() if file.exists() else b""
        if zlib.crc32(content) != about["crc32"]:
            cause = "its checksum differs" if content else "it is empty or gone"
            raise damaged(epath.Path(file), cause, "go back to the version before with --undo")
        return dict(np.load(io.BytesIO(content), allow_pickle=False))

    def _weights(self, checksum: str | None) -> Path | None:
        if checksum is None:
            return None
        folder = self.path.resolve() / _weights_name(checksum)
        if weights_identity(folder)["checksum"] != checksum:
            raise damaged(epath.Path(folder), "its checksum differs", "make the model anew")
        return folder

    def _keep_weights(self, model: Predictor) -> None:
        """Pretrained weights are copied once, so that the folder needs no hub and no other path."""
        checksum, weights = model.settings.weights, model.settings.config["weights"]
        if checksum is None or (folder := self.path / _weights_name(checksum)).exists():
            return
        with staged(self.path / ".partial" / folder.name) as partial:
            copy_checkpoint(weights, partial)
            if weights_identity(partial)["checksum"] != checksum:
                raise InputError(f"The weights {weights} have changed since the model learnt.")
        (self.path / ".partial" / folder.name).replace(folder)

    def _remove_unused(self) -> None:
        """Removes older versions, and what a killed or failed update has left."""
        versions = self._versions() if self.has_model else {}
        kept = [own for own in map(versions.get, ("model", "previous")) if own]
        used = {own["arrays"]["file"] for own in kept}
        used |= {_weights_name(own["weights"]) for own in kept if own["weights"]}
        for file in self.path.iterdir():
            if _PARTS.fullmatch(file.name) and file.name not in used:
                with contextlib.suppress(OSError):
                    shutil.rmtree(file) if file.is_dir() else file.unlink()


def _weights_name(checksum: str) -> str:
    return f"weights-{Path(checksum).name[:12]}"
