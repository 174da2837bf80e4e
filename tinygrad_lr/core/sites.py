"""Places in the user's program."""

import linecache
import os
from types import CodeType

Site = tuple[CodeType, int]  # code, and an offset into it
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_ours(code: CodeType) -> bool:
    """Whether this code belongs to the package."""
    return code.co_filename.startswith(PACKAGE)


def locate(site: Site) -> tuple[str, int]:
    """The file and line of a site. Finding the line is slow, so it waits until someone asks."""
    code, offset = site
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    return code.co_filename, next(lines, code.co_firstlineno)


def describe_site(site: Site | None) -> str:
    """A site as "file:line (`source`)"."""
    filename, line = ("an unknown file", 0) if site is None else locate(site)
    source = linecache.getline(filename, line).strip()
    return f"{filename}:{line}" + (f" (`{source}`)" if source else "")
