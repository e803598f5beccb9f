"""What IPython calls its cells and their results."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

RESULT = re.compile(r"(_\d+|_{1,3})(?!\w)")


def shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def known() -> list[dict[str, str]]:
    name_of = getattr(getattr(shell(), "compile", None), "format_code_name", None)
    names = {path: name_of(path) for path in list(linecache.cache)} if name_of else {}
    return [
        {"path": path, "name": " ".join(name), "source": "".join(linecache.getlines(path))}
        for path, name in names.items()
        if name
    ]


def renamed(holder: str) -> str:
    """`_7` is `Out[7]`, and `_` is one of them too."""
    found = RESULT.match(holder)
    namespace = getattr(shell(), "user_ns", {})
    if found and found[1] in namespace:
        for number, result in reversed(namespace.get("Out", {}).items()):
            if result is namespace[found[1]]:
                names = (name for name in ("_", "__", "___") if namespace.get(name) is result)
                also = "".join(f" (also {name})" for name in names)
                return f"Out[{number}]{holder[found.end() :]}{also}"
    return re.sub(r"^_oh\b", "Out", holder) if namespace else holder
