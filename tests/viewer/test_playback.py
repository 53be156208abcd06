"""Moving through a recording, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.viewer.stories import record_events

pytestmark = pytest.mark.peer


def seconds_at(page):
    clock = page.inner_text("#position").split(" · ")[0].removesuffix(" s")
    return sum(float(part) * 60**rank for rank, part in enumerate(reversed(clock.split(":"))))


def chosen_step(page):
    return page.locator(".step[aria-current=true]")


def test_the_top_has_the_verdict_totals_and_warnings(opened, village):
    page = opened(village)
    expect(page.locator("#verdict .badge")).to_have_text("✓sealed")
    expect(page.locator("#totals > div")).to_have_text(
        [
            "Runs41 failed1 unfinished",
            "Actors3",
            "Model calls1",
            "Tool calls41 failed1 uncertain",
            "Tokens in / out1,200 / 30",
            "Cost0.0025or more",  # One run never ended.
            "Entries19",
            "Length1:10from 2026-03-01 10:00:00 UTC",
        ]
    )
    expect(page.locator(".remark.warning")).to_contain_text("Runs that never ended: 1")
    expect(page.locator("#world-panel")).to_be_hidden()


def test_a_run_opens_as_a_waterfall(opened, village):
    page = opened(village)
    page.get_by_role("option").filter(has_text="smith sale").click()
    expect(page.locator(".step")).to_have_text(
        [
            "Run4.00 stokens 1,200 in, 30 out · cost 0.0025",
            "Model call bard2.00 sfirst token 250 ms · tokens 1,200 in, 30 out · cost 0.0025",
            "Tool sell500 ms",
        ]
    )
    run, model, _ = (bar.bounding_box() for bar in page.locator(".span").all())
    assert (model["x"] - run["x"]) / run["width"] == pytest.approx(0.125, abs=0.01)
    assert model["width"] / run["width"] == pytest.approx(0.5, abs=0.01)


def test_it_opens_at_the_first_problem_and_n_visits_the_others(opened, village):
    page = opened(village)
    for words in (
        "Approval.*1.50 s.*failed: Denied",
        "Tool open.*failed: Conflict",
        "Run.*failed: GateError",
        "Tool give.*uncertain",
        "Tool find.*unfinished",
        "Run≥ 2.00 s.*unfinished",
        "Approval",
    ):
        expect(chosen_step(page)).to_have_text(re.compile(words))
        page.keyboard.press("n")
    page.keyboard.press("p")
    expect(chosen_step(page)).to_contain_text("Approval")


def test_keys_step_through_entries_and_runs(opened, village):
    page = opened(village)
    for key, position in (
        ("Home", "0.000 s · tick 100 · entry 2"),
        ("ArrowLeft", "0.000 s · tick 100 · entry 2"),
        ("ArrowRight", "0.500 s · tick 100 · entry 3"),
        ("]", "9.000 s · tick 200 · entry 14"),
        ("End", "1:10.000 · tick 1000 · entry 20"),
        ("[", "1:03.000 · tick 300 · entry 18"),
    ):
        page.keyboard.press(key)
        expect(page.locator("#position")).to_have_text(position)
    page.focus("#list")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#run-heading h2")).to_have_text("guard · gate")


def test_the_scrubber_follows_time_or_ticks(opened, village):
    page = opened(village)
    page.click("#scrubber")
    assert seconds_at(page) == pytest.approx(35, abs=0.5)
    expect(page.locator("#position")).to_contain_text("entry 14")
    page.click("#axis-ticks")
    page.click("#scrubber")
    expect(page.locator("#position")).to_have_text("1:03.000 · tick 550 · entry 18, of tick 300")
    expect(page.locator("#ruler")).to_contain_text("500")


def test_a_click_on_a_lane_opens_its_run_and_a_drag_scrubs(opened, village):
    page = opened(village)
    plot, track = page.locator("#plot").bounding_box(), page.locator("#overview").bounding_box()

    def point(seconds, lane):
        share = (seconds + 1.05) / 72.1  # The axis has a margin at each end.
        return track["x"] + track["width"] * share, plot["y"] + plot["height"] * (lane + 0.5) / 4

    page.mouse.click(*point(61, lane=2))
    expect(page.locator("#run-heading h2")).to_have_text("smith · gift")
    page.mouse.move(*point(40, lane=0))
    page.mouse.down()
    page.mouse.move(*point(2, lane=0))
    page.mouse.up()
    assert seconds_at(page) == pytest.approx(2, abs=0.2)
    expect(page.locator("#run-heading h2")).to_have_text("smith · sale")


def test_playing_follows_the_recorded_timing(opened, village):
    page = opened(village, view="entry=2&skip=false", fake_clock=True)
    page.keyboard.press(" ")
    page.clock.run_for(2000)
    assert seconds_at(page) == pytest.approx(2, abs=0.05)
    page.select_option("#speed", "20\N{MULTIPLICATION SIGN} speed")
    page.clock.run_for(1000)
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(1000)
    assert seconds_at(page) == pytest.approx(22, abs=0.7)
    page.click("#play")
    page.clock.run_for(3000)
    expect(page.locator("#position")).to_have_text("1:10.000 · tick 1000 · entry 20")
    expect(page.locator("#play")).to_have_text("Play")


def test_playing_skips_idle_time_but_not_a_slow_call(opened, village):
    page = opened(village, view="entry=11", fake_clock=True)
    page.click("#play")
    page.clock.run_for(1000)
    assert seconds_at(page) == pytest.approx(7, abs=0.05)
    page.clock.run_for(3000)
    assert seconds_at(page) == pytest.approx(60.5, abs=0.1)


def test_the_address_keeps_the_view(opened, village):
    page = opened(village)
    page.select_option("#actor", "smith")
    page.fill("#search", "give")
    expect(page.locator("#matches")).to_have_text("2 of 19 entries match")
    for control in ("#show-entries", "#row-1", "#axis-ticks", "#zoom-in", "#theme"):
        page.click(control)
    expect(page).to_have_url(re.compile("entry=17.*zoom=.*theme=dark"))
    before = page.inner_text("#app")
    page.reload()
    expect(page.locator("#app")).to_have_text(before, use_inner_text=True)
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_new_address_wins_over_a_view_that_was_about_to_be_written(opened, village):
    page = opened(village, view="entry=3")
    page.evaluate("() => { window.setTimeout = (write) => { window.due = write; return 1; }; }")
    page.keyboard.press("ArrowRight")
    page.evaluate("() => { location.hash = 'entry=17'; due(); }")
    expect(page.locator("#position")).to_contain_text("entry 17")
    page.evaluate("() => due()")
    expect(page).to_have_url(re.compile("#entry=17"))


def test_nonsense_in_the_address_is_ignored(opened, village):
    view = "entry=999&part=length&zoom=5_5&speed=-1&axis=constructor&time=x&value=/a&nth=-1"
    expect(opened(village, view=view).locator("#position")).to_contain_text("entry 12")


def test_a_clock_that_steps_back_and_ticks_past_2_to_the_53(opened, tmp_path):
    big = 2**62
    events = [(9 - n, ("s", "a", f"in-{n}", big + n), "input.received", {}) for n in range(3)]
    page = opened(record_events(tmp_path / "r.jsonl", events), view="entry=3&axis=ticks")
    expect(page.locator("#position")).to_have_text(f"1.000 s · tick {big + 1} · entry 3")
    expect(page.locator("#ruler")).to_contain_text(f"{big + 1:,}")


def test_the_lanes_are_painted_and_a_filter_takes_some_away(opened, village):
    page = opened(village)
    # A tool's green, which --tool sets in theme.css.
    green = """() => {
        const plot = document.getElementById("plot");
        const { data } = plot.getContext("2d").getImageData(0, 0, plot.width, plot.height);
        return new Uint32Array(data.buffer).includes(0xff788f0c);
    }"""
    page.evaluate("() => new Promise(requestAnimationFrame)")
    assert page.evaluate(green)
    page.select_option("#actor", "scout")
    expect(page.locator("#lane-count")).to_have_text("1 lane")


def test_a_narrow_window_does_not_scroll_sideways(opened, village):
    page = opened(village, "--title", "x" * 200, width=360)
    expect(page.locator("#inspector pre")).to_be_visible()
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360
