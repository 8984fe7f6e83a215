"""The tagger's page, in a real browser."""

import pytest

from tests.clinical.browser import browser_page
from tests.clinical.site import NOTE
from tests.ops.rendering import needs

pytestmark = [pytest.mark.slow, needs("chromium")]


def test_a_pasted_note_stays_text_is_not_stored_and_goes_nowhere_else(tagger, tmp_path):
    note = f'{NOTE}\n<img src="/picture" onerror="document.title=1"> <b>Oriel Vask</b>'
    with browser_page() as (page, asked):
        faults = []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.goto(f"http://{tagger.http_address}/")
        page.get_by_text("Model 1 finds").wait_for()
        page.get_by_label("Note").fill(note)
        page.get_by_role("button", name="Tag").click()
        page.locator("#answer").wait_for()

        assert page.locator("#marked").text_content() == note
        assert page.locator("#marked mark.absent").all_text_contents() == ["chest pain"]
        assert page.locator("#redacted").text_content().startswith("😀 [NAME], MRN [MRN], bed [BED].")
        assert (
            page.locator("#rows tr", has_text="breast cancer").locator("td").nth(4).text_content() == "other"
        )

        page.get_by_label("De-identify with").select_option("surrogates")
        page.locator("#answer").wait_for()
        hidden = page.locator("#redacted").text_content()
        page.screenshot(path=tmp_path / "page.png", full_page=True)

        assert not any(part in hidden for part in ("Vask", "4471902", "[NAME]", "03/14/2024"))
        assert (page.title(), page.locator("img, b").count(), faults) == ("FINER", 0, [])
        assert page.context.storage_state() == {"cookies": [], "origins": []}
        assert set(asked) == {f"http://{tagger.http_address}/{path}" for path in ("", "v1/model", "v1/tag")}
