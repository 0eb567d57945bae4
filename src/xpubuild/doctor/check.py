"""One finding of the doctor."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def verdict(name: str, fine: bool, detail: str, fix: str, otherwise: Literal["warn", "fail"] = "fail") -> Check:
    return Check(name, "ok", detail) if fine else Check(name, otherwise, detail, fix)
