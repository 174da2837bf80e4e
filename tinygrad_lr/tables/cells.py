"""What the text of one cell means: a gap, a number, a date or a word."""

import math
import re
import unicodedata

MISSING = {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
# Among words these may be real categories. Among numbers they are gaps.
NO_NUMBER = {word.casefold() for word in MISSING} | {"none", "-", "--", "–", "—", "."}

# A number, by its decimal mark. The other mark, a space or an apostrophe may group thousands.
# Its sign stands on either side of a currency's, and accountants write (5) for -5.
_MONEY = "[$€£¥₩₹]"
NUMBER = {
    mark: re.compile(
        rf"({_MONEY} ?)?(?P<debt>\()?[-+]?( ?{_MONEY} ?)?"
        rf"(([1-9]\d{{0,2}}([{other} '’]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
        rf"( ?(%|{_MONEY}))?(?(debt)\))"
    )
    for mark, other in [(".", ","), (",", ".")]
}
_ORNAMENT = {mark: re.compile(rf"[^-+\deE{mark}]") for mark in NUMBER}
QUANTITY = re.compile(r"[-+<>~]?\d[\d.,]* ?[^\d\s]{1,8}")  # 39.1 mm
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\ufeff]")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(\d{{1,4}}([-/.]|\. |[년年] ?)\d\d?([-/.]|\. |[월月] ?)\d{{1,4}}|\d\d?:\d\d"
    rf"|\d\d?[-. ]*{_MONTH}[-., ]*\d\d|{_MONTH}[-. ]+\d\d?\w*,? \d\d).*",
    re.IGNORECASE,
)


def tidy(cell: str) -> str:
    """A cell without odd spaces, control characters, or full-width forms of plain letters."""
    text = cell if cell.isprintable() else _INVISIBLE.sub(" ", cell)
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def loosely(name: str) -> str:
    """What the spellings of one name share: "Net mass" and "NET_MASS" are the same."""
    return re.sub(r"[ _]", "", name.casefold())


def number(text: str, decimal: str) -> float | None:
    """The number in a tidy cell: NaN for a gap, and None for anything else."""
    if found := NUMBER[decimal].fullmatch(text):
        value = float(_ORNAMENT[decimal].sub("", text).replace(",", "."))
        return -abs(value) if found["debt"] else value
    return math.nan if text.casefold() in NO_NUMBER else None


def is_number(text: str) -> bool:
    """Whether a tidy cell is a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in NUMBER.values())


def is_word(text: str) -> bool:
    """Whether a tidy cell is neither a number nor a gap."""
    return not is_number(text) and text.casefold() not in NO_NUMBER


def label(text: str, decimal: str) -> str:
    """A tidy cell as the name of a category: "" for a gap, and "1" for 1.0."""
    return "" if text in MISSING else re.sub(rf"^(-?\d+)[{decimal}]0*$", r"\1", text)


def category(label: str, decimal: str) -> str:
    """What the spellings of one category share: "Yes" and "yes." are the same, as are 1 and 01."""
    value = number(label, decimal)
    if value is not None and abs(value) < 2**53:  # beyond that, a float drops digits
        return repr(value + 0.0).removesuffix(".0")
    return label.casefold().rstrip(".") or label


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will show, and not run as a formula."""
    return "'" + cell if cell.startswith(tuple("=+-@")) and not is_number(cell) else cell
