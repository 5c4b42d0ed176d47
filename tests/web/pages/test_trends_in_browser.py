"""From the overview to a comparison, a queue and a threshold, in a real browser."""

from playwright.sync_api import expect

from tests.support.marked_up import marked
from tests.support.rollouts import release


def test_a_rise_in_errors_comes_first_and_leads_to_its_cause(serve, database_url, reviewer):
    service = serve(database=database_url)
    release(service.context, "1", 250, hours=(20, 0), wrong=0.4, service="busy")
    release(service.context, "1.4", 200, hours=(20, 10), wrong=0.07)
    release(service.context, "1.5", 200, hours=(10, 0), wrong=0.33, failing=0.25)
    release(service.context, "fresh", 4, hours=(0.1, 0), failing=1, tags={"release": "1.5"})
    person = reviewer(service.url)
    page = person.page
    first = page.locator("main li").first
    expect(first).to_be_in_viewport()
    expect(first.get_by_role("heading")).to_have_text("shop ▲ Worse")
    expect(first).to_contain_text("when release 1.5 began")
    chart = page.locator("figure", has=page.get_by_role("heading", name="Error rate"))
    expect(chart.locator("text.event")).to_have_text("1.5")

    first.get_by_role("link", name="See why").click()
    expect(page.get_by_role("heading", name="B is worse")).to_be_visible()
    page.get_by_role("link", name="release", exact=True).click()
    expect(page.locator(".compared")).to_contain_text("the error rate rose from 7% to 3")
    expect(page.get_by_role("row", name="Ignored failure")).to_contain_text("26%")
    page.get_by_label("A, the baseline").select_option("1.5")
    page.get_by_label("B, to be judged").select_option("1.4")
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("heading", name="B is better")).to_be_visible()

    page.goto(service.url)
    page.get_by_role("link", name="By finding, tool and kind").click()
    page.get_by_role("link", name="Ignored failure", exact=True).click()
    expect(page.locator("#answer")).to_be_visible()
    assert person.shown.startswith("shop-fresh-")

    page.goto(f"{service.url}/calibration?service=shop&score=failed_calls")
    expect(page.locator("#lines")).to_have_text("[flag.services.shop.thresholds] failed_calls = 0")
    assert person.faults == []


def test_names_from_traces_stay_text_and_every_page_fits_a_phone(serve, reviewer):
    service, name = serve(roles=["api"]), marked("service") + "x" * 60
    old, new = marked("old") + "y" * 80, marked("new") + "z" * 80
    release(service.context, "1", 40, hours=(9, 5), service=name, tags={"release": old})
    release(
        service.context, "2", 40, hours=(5, 0), failing=0.8, service=name, tags={"release": new}
    )
    person = reviewer(service.url, viewport={"width": 360, "height": 740})
    for path in ("/", "/compare", "/compare?by=time", "/problems", "/calibration"):
        assert person.page.goto(service.url + path).status == 200
        expect(person.page.locator("main")).to_contain_text(marked("service"))
        assert person.page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert person.faults == []
    assert all(url.startswith(service.url) for url in person.requests)
