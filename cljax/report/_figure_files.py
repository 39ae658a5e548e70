"""Writes a figure's files, and removes those of earlier figures that nothing has replaced."""

from collections.abc import Collection

from etils import epath
from matplotlib.figure import Figure


def write_figure(figure: Figure, heading: str, folder: epath.Path, stem: str) -> None:
    """Writes a PDF and a PNG. The PDF has no heading, since a paper gives it a caption."""
    with (folder / f"{stem}.pdf").open("wb") as file:
        metadata = {"CreationDate": None, "Creator": _signature(f"{stem}.pdf")}
        figure.savefig(file, format="pdf", metadata=metadata)
    figure.suptitle(heading)
    with (folder / f"{stem}.png").open("wb") as file:
        metadata = {"Software": _signature(f"{stem}.png")}
        figure.savefig(file, format="png", dpi=240, metadata=metadata)


def remove_figures(
    folder: epath.Path, pattern: str, keep: Collection[str] = (), unsigned: Collection[str] = ()
) -> None:
    """Removes the figures whose stems match, if cljax wrote them under that very name.

    Args:
      keep: The stems of those that are current.
      unsigned: The stems of those that an earlier release is known to have written.
    """
    for file in [file for kind in ("pdf", "png") for file in folder.glob(f"{pattern}.{kind}")]:
        if file.stem not in keep and not file.is_dir():
            signatures = [_signature(file.name)]
            if file.stem in unsigned:
                signatures.append("Matplotlib")
            content = file.read_bytes()
            if any(signature.encode(errors="replace") in content for signature in signatures):
                file.unlink()


def _signature(name: str) -> str:
    return f"cljax: {name}"
