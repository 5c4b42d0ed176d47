from pathlib import Path

from tools.settings_reference import settings_reference

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"


def test_the_settings_page_is_what_make_generate_writes():
    assert PAGE.read_text() == settings_reference()


def test_every_setting_is_explained():
    assert [row for row in settings_reference().splitlines() if row.endswith("|  |")] == []
