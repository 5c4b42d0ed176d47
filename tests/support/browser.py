"""A real browser, and a reviewer who uses it."""

import httpx
import pytest

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
# Playwright's own waiting polls ever more slowly, which adds up over many keys.
_UNTIL_IDLE = """async () => {
    while (document.querySelector("main[aria-busy], .unseen"))
        await new Promise(go => setTimeout(go, 10));
}"""


@pytest.fixture(scope="module")
def browser(chromium):
    """Playwright runs an event loop in this thread, so it ends with the module that uses it."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


def labels_in(service, **options):
    found = httpx.get(f"{service.url}/v1/answers?limit=1000", **options).json()["answers"]
    return {each["id"]: each["label"] for each in found if each["label"] is not None}


def history_of(service, answer_id, **options):
    return httpx.get(
        f"{service.url}/v1/feedback", params={"answer_id": answer_id}, **options
    ).json()


class Reviewer:
    """One browser profile. It notes every request, script error and breach of the policy."""

    def __init__(self, profile):
        self.page = profile.new_page()
        self.requests, self.faults = [], []
        profile.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._note)

    def _note(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    @property
    def shown(self):
        """The id of the answer on screen, or None."""
        return self.page.evaluate(
            "JSON.parse(document.getElementById('answer')?.dataset.id ?? null)"
        )

    def press(self, *keys):
        """Press keys, each after the work of the one before has ended."""
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    def wait(self):
        self.page.evaluate(_UNTIL_IDLE)


@pytest.fixture
def reviewer(browser):
    """Each call gives another person, with cookies of their own."""
    profiles = []

    def arrive(url, **options):
        profiles.append(browser.new_context(**options))
        person = Reviewer(profiles[-1])
        person.page.goto(url)
        return person

    yield arrive
    for profile in profiles:
        profile.close()
