"""Keeps passwords out of logs, errors, reports and recordings."""

import re

# Cameras' passwords often hold an unescaped @, / or #, so all up to the address's last @ is hidden.
_USERINFO = re.compile(r"(://[^\s:/]*:)\S*@")
_QUERY = re.compile(
    r"(?i)([?&;_/](?:pass(?:word|wd)?|pwd|(?:access_)?token|secret|(?:api_?)?key|auth)=)[^\s&;'\"]+"
)


def redact(text: str) -> str:
    """`text`, with the password or token of every URL in it replaced by `***`."""
    return _QUERY.sub(r"\1***", _USERINFO.sub(r"\1***@", text))
