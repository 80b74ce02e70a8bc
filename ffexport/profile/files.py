"""A profile as the files that hold it."""

import json

from ffexport.profile.page import profile_page
from ffexport.profile.record import Profile
from ffreport import render
from ffruntime.base.records import to_plain


def to_json(result: Profile) -> str:
    return json.dumps(to_plain(result), indent=1)


def to_html(result: Profile) -> bytes:
    return render(profile_page(result))


def bundle_reports(result: Profile) -> dict[str, bytes]:
    return {"report.json": to_json(result).encode(), "report.html": to_html(result)}
