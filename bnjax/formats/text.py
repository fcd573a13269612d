"""The text of a file, with one kind of line end and with errors that name the file."""

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bs4.dammit import EncodingDetector, UnicodeDammit

from bnjax.errors import Error

MAX_FILE_BYTES = 256 << 20
_GZIP_MAGIC = b"\x1f\x8b"

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def bytes_of(
    path: FilePath, kind: type[Error], data: bytes | None = None
) -> Iterator[tuple[io.BufferedReader, io.BufferedReader | gzip.GzipFile]]:
    """Give a file and a stream of its bytes, gzipped or not. ``data`` stands in for the file.

    Failures, and the block's errors of this ``kind``, name it.
    """
    try:
        source: Any = io.FileIO(path) if data is None else io.BytesIO(data)
        with io.BufferedReader(source) as file:
            yield file, gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
    except kind as error:
        raise kind(f"{path}: {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise kind(f"{path}: the gzip data is damaged or cut short ({error})") from error
    except OSError as error:
        raise kind(f"{path}: cannot be read ({error.strerror or error})") from error


@contextlib.contextmanager
def text_of(path: FilePath, kind: type[Error], data: bytes | None = None) -> Iterator[str]:
    """Give the whole text of a file, with the errors of `bytes_of`."""
    with bytes_of(path, kind, data) as (_, stream):
        whole = io.BytesIO()
        while block := stream.read(1 << 16):
            whole.write(block)
            if whole.tell() > MAX_FILE_BYTES:
                raise kind(f"is past the limit of {MAX_FILE_BYTES >> 20} MiB of text")
        if not whole.tell():
            raise kind("is empty")
        # XML that declares ISO-8859-1 is often UTF-8, and otherwise means Windows-1252.
        declared = EncodingDetector.find_declared_encoding(content := whole.getvalue())
        legacy = declared if declared and declared != "iso-8859-1" else "windows-1252"
        decoded = UnicodeDammit(content, user_encodings=["utf-8", legacy, "windows-1252"])
        yield (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")


def format_suffix(path: FilePath) -> str:
    """Return a file's suffix in lower case, looking past ``.gz``."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix
