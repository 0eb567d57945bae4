"""One finding of the doctor."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""
    build_fixes: bool = False  # so a build need not mention it


def verdict(name: str, fine: bool, detail: str, fix: str, otherwise: Literal["warn", "fail"] = "fail") -> Check:
    if fine:
        return Check(name, "ok", detail)
    return Check(name, otherwise, detail, fix)


def presence(name: str, what: object, is_there: bool, fix: str, otherwise: Literal["warn", "fail"] = "fail") -> Check:
    if is_there:
        return Check(name, "ok", f"{what} is there")
    return Check(name, otherwise, f"{what} is missing", fix)


def not_yet(name: str, detail: str, stage: str) -> Check:
    """Something that `stage` will install."""
    return Check(name, "warn", detail, f"xpubuild build --until {stage} --yes", build_fixes=True)
