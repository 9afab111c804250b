"""A picture's bytes, wherever they lie. Nothing else opens or asks after a record's path."""

from pathlib import Path


def read_picture(path: Path) -> bytes:
    """Raises OSError."""
    return path.read_bytes()


def picture_exists(path: Path) -> bool:
    return path.is_file()


def picture_stamp(path: Path) -> str:
    """Text that changes whenever the picture's bytes may have."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return "unknown"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_holding(path: Path) -> Path:
    """The file on disk that holds the picture."""
    return path
