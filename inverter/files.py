"""Writing a file whole or not at all."""

import os
from pathlib import Path

from inverter.errors import InverterError

PathLike = str | os.PathLike[str]

PICTURE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
OPEN_FILES = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
MAX_NAME_BYTES = 230  # leaves room for the partial file's ending


def require_writable(path: PathLike) -> None:
    """Refuse a path that is sure to fail, before the work whose result would be lost."""
    path = Path(path)
    if len(os.fsencode(path.name)) > MAX_NAME_BYTES:
        raise InverterError(f"The name {path.name} is too long for a file. Choose a shorter one.")
    if path.is_dir():
        raise InverterError(f"{path} is a folder. Name a file.")
    folder = path.resolve().parent
    if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InverterError(f"Can't write {path}: the folder {folder} is missing or read-only.")


def is_stream(path: PathLike) -> bool:
    """Whether it is a device, a pipe or a file that the shell opened, which can be written to but not replaced."""
    return Path(path).exists() and (not Path(path).is_file() or os.fspath(path).startswith(OPEN_FILES))


def write_atomically(path: PathLike, content: bytes) -> None:
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if is_stream(path):  # not `target`: /dev/stdout on a pipe resolves to a name that doesn't exist
            with Path(path).open("ab") as file:
                file.write(content)
            return
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InverterError(f"Can't write {path}: {error.strerror}. Choose another path.") from error
