"""An exported folder, fetched from the Hugging Face hub into its cache."""

import os
import re
from functools import partial
from pathlib import Path
from textwrap import shorten

from carnet.errors import CarnetError
from carnet.storage.repository import INDEX, parts_of

PATIENCE = 5  # seconds for the hub's first answer
_NAME = re.compile(
    r"(?P<scheme>hf://)?(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?",
    re.ASCII,
)


def names_repository(name: str) -> bool:
    """OWNER/NAME[@REVISION], unless it looks like a mistyped path. With hf:// it never does."""
    if not (match := _NAME.fullmatch(name)):
        return False
    is_path = os.path.isdir(match["owner"]) or name.endswith((".ckpt", ".pt", ".pth"))  # noqa: PTH112
    return bool(match["scheme"]) or not is_path


def download(name: str) -> Path:
    """The path of the repository's index, with the other files of the same commit beside it."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    match = _NAME.fullmatch(name)
    assert match is not None
    repository, revision = match["repository"], match["revision"]
    fetch, reason = partial(hf_hub_download, repository), None
    try:  # a download would try again for half a minute, before it says that there is no network
        get_hf_file_metadata(hf_hub_url(repository, INDEX, revision=revision), timeout=PATIENCE)
    except errors.RepositoryNotFoundError:
        reason = "The hub has no such repository, or it needs `hf auth login`."
    except errors.RevisionNotFoundError:
        reason = f"That repository on the hub has no revision {revision}."
    except errors.EntryNotFoundError:
        reason = f"The hub has no {INDEX} under that name, as `carnet export` would write."
    except Exception as error:  # the HTTP library has exceptions of its own
        reason = f"The hub could not be asked for it ({_brief(error)})."
    try:
        index = Path(fetch(INDEX, revision=revision, local_files_only=bool(reason)))
        for part in parts_of(index):  # the index lies in snapshots/COMMIT
            fetch(part, revision=index.parent.name, local_files_only=bool(reason))
    except CarnetError:
        raise
    except Exception as error:
        reason = reason or f"Its download from the hub failed ({_brief(error)})."
        raise CarnetError(f"No checkpoint at {name} on this computer. {reason}") from error
    return index


def _brief(error: Exception) -> str:
    return shorten(str(error), 200) or type(error).__name__
