"""Writing files whole or not at all, and the model file: an npz of arrays with JSON inside."""

import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from retilt.errors import RetiltError

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 1 << 29

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A scratch file that becomes `path` only if the block ends well."""
    final = Path(path).resolve()
    if final.exists() and not final.is_file():
        raise RetiltError(f"Cannot write {path}: it is not a regular file.")
    scratch = final.with_name(f".{uuid4().hex[:12]}{final.suffix}")
    try:
        scratch.touch()
        if final.exists():
            shutil.copymode(final, scratch)
        yield scratch
        scratch.replace(final)
    except OSError as error:
        raise RetiltError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def check_paths(read: Sequence[Path | None], written: Sequence[Path | None]) -> None:
    """Each output must have a folder, and be neither an input nor another output."""
    inputs, outputs = [*filter(None, read)], [*filter(None, written)]
    for output in outputs:
        if output.is_dir() or not output.resolve().parent.is_dir():
            cause = "it is a folder" if output.is_dir() else "its folder does not exist"
            raise RetiltError(f"Cannot write {output}: {cause}.")
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise RetiltError(
                f"{output} is an input, and is never overwritten. Choose another name."
            )
    for first, second in combinations(outputs, 2):
        if first.resolve() == second.resolve():
            raise RetiltError(f"{first} is named for two outputs. Give each its own name.")


def write_model(path: FilePath, state: dict[str, Any]) -> None:
    """Save a tree of JSON values and arrays."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := f"array{len(arrays)}"] = np.ascontiguousarray(value)
        return {"$array": name}

    text = json.dumps({"format": "retilt", "version": FORMAT_VERSION, **state}, default=set_aside)
    if len(text) + sum(array.nbytes + 128 for array in arrays.values()) > MAX_MODEL_BYTES:
        raise RetiltError(f"The model is over the limit of {MAX_MODEL_BYTES >> 20} MB.")
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, json=np.frombuffer(text.encode(), np.uint8), **arrays)


@contextmanager
def reading_model(path: FilePath) -> Iterator[dict[str, Any]]:
    """The saved tree. Whatever goes wrong while the block rebuilds it is a damaged file."""
    try:
        with open(path, "rb") as file:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
                    raise RetiltError(f"{path} unpacks to over {MAX_MODEL_BYTES >> 20} MB.")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                state = json.loads(
                    arrays["json"].tobytes(),
                    object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item,
                )
        if state.pop("format") != "retilt":
            raise KeyError("format")
        if (version := state.pop("version")) > FORMAT_VERSION:
            raise RetiltError(
                f"{path} is from a newer version of retilt (format {version}; this one reads up "
                f"to {FORMAT_VERSION}). Upgrade retilt."
            )
        yield state
    except RetiltError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise RetiltError(f"Cannot read {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, zlib.error, *_MALFORMED) as error:
        raise RetiltError(
            f"{path} is not a retilt model, or is damaged or cut short. Save the model again."
        ) from error


_MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(EOFError, OSError, MemoryError, RuntimeError),
)
