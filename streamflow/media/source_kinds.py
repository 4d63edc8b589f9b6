"""What kind of source a user's words name. Nothing is opened or imported to tell."""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import quote, urlsplit

from streamflow.core.errors import OptionError
from streamflow.core.secrets import redact

Source = str | int | Path

_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_DEVICE = re.compile(r"[0-9]+$|default$|device:|(plug)?hw:|/dev/(?!stdin$|fd/|shm/)")


def kind_of(source: Source) -> Literal["url", "device", "path"]:
    if isinstance(source, bool) or not isinstance(source, str | int | os.PathLike) or source == "":
        raise OptionError(f"A source is a path, a URL or a device's number, not {redact(repr(source))}.")
    if isinstance(source, int):
        return "device"
    if isinstance(source, str):
        return "url" if _URL.match(source) else "device" if _DEVICE.match(source) else "path"
    return "device" if os.path.isabs(source) and _DEVICE.match(os.fspath(source)) else "path"  # noqa: PTH117


def path_of(source: Source) -> Path:
    text = str(source)
    if text.lower().startswith("file://"):
        from urllib.request import url2pathname

        text = url2pathname(urlsplit(text).path)
    return Path(text).expanduser()


def escape_password(url: str) -> str:
    """`url` as FFmpeg needs it, where a password holds a bare `/`, `?` or `#`, which would end the host."""
    # An @ followed by a / is the start of a host in a valid URL, unless a # comes too: no stream has a fragment.
    match = re.fullmatch(r"([^:]+://[^:/@\[]*:)([^@]*[/?].*|.*#.*)(@[^@]*)", url)
    if match is None or re.fullmatch(r"\d+[/?][^#]*", match[2]):  # That is a port, and the @ is in the path.
        return url
    return match[1] + quote(match[2], safe="%") + match[3]


def parse_size(size: str | tuple[int, int] | list[int]) -> str:
    """`(1280, 720)` or `"1280x720"` in FFmpeg's spelling."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size).replace("×", "x")
    if not re.fullmatch(r"[1-9]\d*x[1-9]\d*", text):
        raise OptionError(
            f"size must be a width and a height, as in [1280, 720] or '1280x720', not {size!r}."
        )
    return text
