"""Where pretrained weights lie: in a folder, or at one commit of a Hugging Face repository."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from carnet.errors import require


def names_folder(weights: str) -> bool:
    """Whether or not it exists. `local-dir:` is timm's spelling."""
    path = Path(weights)
    return weights.startswith((".", "local-dir:")) or path.is_absolute() or path.is_dir()


def local_folder(weights: str, revision: str | None) -> Path | None:
    """The folder that a `weights` setting names, or None for a name on the hub."""
    if not names_folder(weights):
        return None
    folder = Path(weights.removeprefix("local-dir:"))
    require(not revision, f"A revision is for the hub, and {folder} is a folder.")
    require(folder.is_dir(), f"The weights {weights}: there is no such folder.")
    require(
        (folder / "config.json").is_file(),
        f"{folder} has no config.json. Give a folder as the model's hub repository holds it.",
    )
    return folder


def downloaded_commit(repository: str, revision: str | None, *files: str) -> str | None:
    """The commit from which one of these files has just been loaded."""
    for file in files:
        if isinstance(path := try_to_load_from_cache(repository, file, revision=revision), str):
            return Path(path).parents[file.count("/")].name  # snapshots/COMMIT/FILE
    return None
