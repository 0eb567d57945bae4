"""The nightly pages in Chromium, on a desk and on a phone, made from recorded results."""

import re

import pytest
from browser import SIZES, chromium, copy_by_keyboard, first_screen, pip_install, serving
from made_up_week import BREAKS_RELU, BREAKS_THE_BUILD, COMPILE_ERROR, GPU, RELU, REVERT, Week, night


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    week = Week(tmp_path_factory.mktemp("week")).until(5)
    with serving(week.public) as week.address:
        yield week


@pytest.fixture(scope="module", params=SIZES)
def tab(request, browser):
    with browser.new_context(viewport=SIZES[request.param]) as context:
        yield context.new_page()


@pytest.fixture
def page(tab, week):
    tab.goto(week.address)
    return tab


# For what does not depend on the size.
at_one_size = pytest.mark.parametrize("tab", ["phone"], indirect=True)


def culprit(commit):
    return f"The culprit is {commit}"


def test_the_first_screen_tells_what_broke_who_did_it_and_since_when(page):
    seen = first_screen(page)
    assert "2 of 2 cells broken" in seen
    assert "1 test of the suite lab fails on max1100 This host has not run this suite before, so there is no" in seen
    assert f"30 tests of the suite ops fail {culprit(BREAKS_RELU)}" in seen
    assert "Still failing since 2026-01-04, in main, stable. Only 20 of the 30 tests were bisected." in seen
    assert page.locator("section.new, section.still").count() == 2
    assert "Innocent" not in page.content()


def test_the_first_screen_of_a_broken_build_has_the_error_and_the_culprit_and_no_guess(page, week):
    page.goto(f"{week.address}nights/{night(2)}/index.html")
    assert f"The compile stage is broken {culprit(BREAKS_THE_BUILD)} {COMPILE_ERROR}" in first_screen(page)
    page.locator("section").get_by_role("link", name="main").click()
    assert "#include <reduction.h>" in page.inner_text("section") and "of your own" not in page.content()


def test_the_first_screen_tells_what_has_not_reported(tab, tmp_path):
    week = Week(tmp_path).until(1)
    week.name_the_host()
    week.build(2, cell=1)
    week.publish()
    tab.goto((week.public / "index.html").as_uri())
    seen = first_screen(tab)
    assert "Results are missing 1 of 2 pending: main. The host max1100 has not reported on stable." in seen
    assert tab.locator("tr", has_text="stable").first.locator(".state").inner_text() == "? waiting"


@pytest.mark.parametrize("path", ["", f"nights/{night(2)}/", f"nights/{night(5)}/main/"])
def test_nothing_is_wider_than_the_screen(page, week, path):
    page.goto(week.address + path)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    too_wide = "[...document.querySelectorAll('html, .card')].filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.evaluate(too_wide) == 0


def test_the_pip_line_installs_the_last_good_wheel_of_its_branch(page, tmp_path):
    # One for each size, which saves starting pip.
    branch, mark = ("main", "a") if page.viewport_size == SIZES["desk"] else ("stable", "b")
    line = copy_by_keyboard(page, f"installs the last good wheel of {branch}")
    assert f"/branches/{branch}/" in line
    pip_install(line, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [f"torch-2.9.0.dev{night(3)}+xpu.{mark}1f3c9e27d40.dist-info"]


@at_one_size
def test_a_cells_page_has_a_pip_line_too(page, week):
    on_the_first = copy_by_keyboard(page, "installs the last good wheel of main")
    for number, purpose in ((5, "installs the last good wheel of main"), (3, "installs it")):
        page.goto(f"{week.address}nights/{night(number)}/main/")
        assert copy_by_keyboard(page, purpose) == on_the_first


@at_one_size
def test_a_command_is_selected_when_tab_reaches_it(page):
    command = copy_by_keyboard(page, "finds the culprit", with_button=False)
    assert command.startswith("xpubuild bisect ") and command.endswith(f"--case={RELU[19]}")


def test_a_cells_row_has_its_history_and_warns_of_a_failed_wheel(page):
    row = page.locator(".cells tbody tr").first
    links = {link.inner_text(): link.get_attribute("href") for link in row.locator(".links a:visible").all()}
    assert list(links) == ["last good wheel", "failed wheel", "log"]
    assert f"dev{night(3)}+" in links["last good wheel"].replace("%2B", "+")
    assert row.locator(".past a:visible").all_inner_texts() == list("✓✗✓✗✗")
    assert page.get_by_text("= unchanged").is_visible()


def test_each_machine_has_a_state_and_a_link(page):
    machines = " ".join(page.inner_text("#machines + div").split())
    assert "The build server ✗ failed in 2 of 2 cells Kernels ran on an emulated device." in machines
    assert f"The host max1100 ✗ failed in 2 of 2 cells Kernels ran on the GPU: {GPU}, driver 1.6.32567." in machines
    page.get_by_role("link", name="The host max1100").click()
    assert page.inner_text(":target") == "The host max1100"


def test_every_finished_build_is_plotted_and_its_time_is_text(page):
    lines = page.locator("figure").first.locator("g").all()
    assert [line.locator("circle").count() for line in lines] == [4, 5], "main did not compile on night 2"
    rows = [" ".join(row.split()) for row in page.locator(".times tbody tr:visible").all_inner_texts()]
    assert (rows[0], rows[3]) == ("2026-01-05 58 min 20 s 48 min 20 s", "2026-01-02 – 43 min 20 s")


@pytest.mark.parametrize("cell", ["", "main/"])
@at_one_size
def test_nights_link_to_their_neighbours(page, week, cell):
    page.goto(f"{week.address}nights/{night(1)}/{cell}")
    for side, numbers in (("next", (2, 3, 4, 5)), ("prev", (4,))):
        for number in numbers:
            page.click(f"a[rel={side}]")
            assert page.url == f"{week.address}nights/{night(number)}/{cell}index.html"


@at_one_size
def test_a_short_list_leads_to_the_whole_one(page):
    page.get_by_role("link", name="and 29 more").click()
    assert re.findall(r"\S+relu_\d\d\S+", page.inner_text("section.still ul")) == RELU


def test_a_fix_names_the_revert(page, week):
    page.goto(f"{week.address}nights/{night(3)}/")
    assert f"The compile stage works again The culprit was reverted by {REVERT}" in first_screen(page)


@at_one_size
def test_a_log_opens(page):
    page.get_by_role("link", name="log", exact=True).first.click()
    assert page.inner_text("pre").strip() == f"The log of {night(5)}"
