"""Keywords of texts that all start with the same long passage."""

import pytest

from l1dist.tables.keywords import keywords


@pytest.mark.parametrize(
    "banner",
    [
        " ".join(f"clause{n} applies." for n in range(300)),
        "do not reply " * 100,
        "本邮件来自公司外部，请勿打开其中的链接。" * 40,
    ],
    ids=["long", "repeated", "chinese"],
)
def test_keywords_come_from_what_follows_a_long_banner(banner):
    classes = [[f"No. {n} {banner} my {word}" for n in range(9)] for word in ("card", "parcel")]
    assert keywords(classes) == [["card"], ["parcel"]]
