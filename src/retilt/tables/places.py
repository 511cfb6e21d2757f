"""What a file's name says: its format, its compression, and which sheet or tree is meant."""

import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Literal

import pyarrow as pa

from retilt.errors import RetiltError

FORMATS = {
    "delimited": (".csv", ".tsv", ".txt", ".tab", ".dat", ""),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "spss": (".sav", ".zsav"),
    "stata": (".dta",),
    "root": (".root",),
    "fasta": (".fasta", ".fa", ".faa", ".fna"),
}
TEXT = ("delimited", "fasta")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
COMPRESSIONS = (*_CODECS, ".xz", ".zip")

_FORMAT_OF = {suffix: name for name, suffixes in FORMATS.items() for suffix in suffixes}
_PART = re.compile(rf"(.+?\.(?:root|{'|'.join(s[1:] for s in FORMATS['excel'])})):(.+)", re.I)


@dataclass(frozen=True)
class Place:
    """`suffix` names the format. `part` is a sheet or a tree."""

    path: Path
    suffix: str
    compression: str = ""
    part: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.part}" if self.part else str(self.path)

    @property
    def format(self) -> str:
        return _FORMAT_OF[self.suffix]

    def needs(self, module: str) -> ModuleType:
        """A library of this format's extra."""
        try:
            return import_module(module)
        except ImportError as error:
            raise RetiltError(
                f'{self.path} needs {module}. Install it with: pip install "retilt[{self.format}]"'
            ) from error

    @contextmanager
    def open(self, mode: Literal["r", "w"] = "r", at: Path | None = None) -> Iterator[IO[bytes]]:
        """The uncompressed bytes. `at` is a scratch file that stands in for this one."""
        with (at or self.path).open(mode + "b") as file:
            stream: Any = file
            if self.compression == ".xz":
                stream = lzma.open(file, mode)  # noqa: SIM115
            elif self.compression == ".zip":
                with zipfile.ZipFile(file, mode, zipfile.ZIP_DEFLATED) as archive:
                    name = self.path.stem if mode == "w" else self._only_member(archive)
                    with archive.open(name, mode, force_zip64=True) as member:
                        yield member
                return
            elif self.compression:
                wrap = pa.input_stream if mode == "r" else pa.output_stream
                stream = wrap(file, _CODECS[self.compression])
            with stream:
                yield stream

    def _only_member(self, archive: zipfile.ZipFile) -> str:
        names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", n)]
        if len(names) != 1:
            raise RetiltError(
                f"{self.path} holds {len(names)} files. Unpack the one that you mean."
            )
        return names[0]


def locate(given: Path, like: Place | None = None) -> Place:
    """From a name such as poll.csv.gz, poll.xlsx:Wave2 or events.root:tree.

    A name without an ending has the format of `like`, or else is text.
    """
    named = None if given.exists() else _PART.fullmatch(str(given))
    path, part = (Path(named[1]), named[2]) if named else (given, None)
    compression = path.suffix.lower() if path.suffix.lower() in COMPRESSIONS else ""
    suffix = Path(path.stem if compression else path.name).suffix.lower()
    suffix = suffix or (like.suffix if like else "")
    if suffix not in _FORMAT_OF:
        known = " ".join(suffixes[0] for suffixes in FORMATS.values())
        raise RetiltError(f"{path}: the file types known are .tsv {known}.")
    if compression and _FORMAT_OF[suffix] not in TEXT:
        raise RetiltError(f"{path}: only text files may be compressed. Use it as {path.stem}.")
    return Place(path, suffix, compression, part)
