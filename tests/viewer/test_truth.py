"""The page's world and histories are those of `replay` and `blame`, in Chromium."""

import json
import random

import pytest
from playwright.sync_api import expect

import otel_gametrace as gt
from otel_gametrace.world.changes import parse_pointer
from otel_gametrace.world.references import References
from tests.formats.coreai.test_scene import PREFABS, START
from tests.history.test_doubts import taxed
from tests.support.needs import corpus
from tests.support.objects import Thing
from tests.support.plays import act, begun_elsewhere, record_burglary, record_random_game
from tests.support.records import lines_of
from tests.viewer.test_world import leaves

pytestmark = pytest.mark.peer

# Opens every branch, and reads each value with its pointer.
READ_WORLD = """() => {
    for (let closed; (closed = document.querySelector("#world details:not([open]) > summary")); )
        closed.click();
    const rows = [...document.querySelectorAll("#world .value")];
    return rows.map((row) => [row.value, row.querySelector("b").textContent]);
}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


def visit(page, view):
    page.evaluate(
        """(hash) => new Promise((done) => {
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = `${hash}&visit=${Math.random()}`;
        })""",
        view,
    )


def value(page, pointer):
    return page.locator(f'#world button[value="{pointer}"]')


def causes(page, within="#why >"):
    while (more := page.locator(f"{within} .more")).count():
        more.first.evaluate("(button) => button.click()")
    return page.locator(f"{within} .cause:not(.move) > span:not(.quiet)").all_text_contents()


def as_shown(change):
    if change["cause"] == "load":
        return f"from a loaded save at tick {change['tick']}"
    return f"by {change['actorId']}, with {change['tool']}, at tick {change['tick']}"


@pytest.mark.parametrize(("seed", "watched"), [(1, False), (2, False), (3, True), (4, True)])
def test_at_any_tick_the_page_agrees_with_replay_and_blame(opened, path, seed, watched):
    dice = random.Random(seed)
    plays, _ = record_random_game(path, dice, watched)
    assert len(plays) > 1
    page = opened(path)
    for _ in range(10):
        play = dice.randrange(len(plays)) + 1
        tick = dice.randint(*plays[play - 1])
        state = gt.replay(path, tick=tick, play=play)["state"]
        visit(page, f"play={play}&tick={tick}")
        rows = {at: text for at, text in page.evaluate(READ_WORLD) if text != "removed"}
        locate = References(state).locate
        plain = {locate(parse_pointer(at), keeps_last=True)[0]: text for at, text in rows.items()}
        # A list whose last item has just been removed still shows that item.
        expected = {at: text for at, text in leaves(state).items() if text != "[]" or at in plain}
        assert plain == expected, (play, tick)
        asked = [*dice.sample(sorted(rows), 2), "/chest", "/npcs/1", "/npcs/0/bag", "/npcs/1/gold"]
        for pointer in dice.sample(asked, 3):
            visit(page, f"play={play}&tick={tick}&value={pointer}")
            changes = gt.blame(path, pointer, tick=tick, play=play)["changes"][::-1]
            standing = [as_shown(it) for it in changes if "abandoned" not in it]
            undone = [as_shown(it) for it in changes if "abandoned" in it and "save" not in it]
            listed = [it for it in causes(page) if not it.startswith("from the snapshot")]
            assert (listed, causes(page, ".abandoned")) == (standing, undone), (play, tick, pointer)


@pytest.fixture
def theft(path):
    bags = {"bob": {"bag": ["key"]}, "vera": {"bag": []}, "lars": {"bag": ["rope"]}, "vault": {}}
    with gt.record(path, world=gt.JsonWorld(bags)) as recorder:
        move = {"op": "move", "from": "/bob/bag/0", "path": "/vera/bag/-"}
        act(recorder, "vera", 14, "steal", [move])
        act(recorder, "lars", 46, "steal", {"vera": {"bag": []}, "lars": {"bag": ["key", "rope"]}})
        saved = {"bob": {"bag": []}, "vera": {"bag": []}, "lars": {"bag": ["key", "rope"]}}
        act(recorder, "clerk", 50, "seize", {"lars": {"bag": ["rope"]}}, {"vault": {"top": "key"}})
        recorder.load(saved | {"vault": {}}, tick=46)
        act(recorder, "crow", 47, "snatch", {"lars": {"bag": ["rope"]}, "bob": {"bag": ["key"]}})
    return path


def test_an_emptied_inventory_says_who_took_the_item(opened, theft):
    page = opened(theft, view="tick=46")
    value(page, "/bob/bag").click()
    expect(page.locator(".cause").first).to_contain_text('removed "key"by vera, with steal, at')
    expect(page.locator(".cause").first).to_contain_text('"key" went /bob/bag → /vera/bag')
    expect(page.locator("#run-heading h2")).to_contain_text("vera")
    value(page, "/vera").click()
    assert [it[:7] for it in causes(page)] == ["by lars", "by vera", "from th"]


@pytest.mark.parametrize(
    ("view", "last"),
    [
        ("tick=50&value=/vault/top", "/lars/bag → /vault/topby clerk"),
        ("play=2&tick=47&value=/bob/bag/0", "/lars/bag → /bob/bagby crow"),
    ],
)
def test_an_item_is_followed_from_owner_to_owner(opened, theft, view, last):
    page = opened(theft, view=view)
    expect(page.locator(".move")).to_have_count(3)
    expect(page.locator(".move")).to_contain_text(
        [last, "/vera/bag → /lars/bagby lars", "/bob/bag → /vera/bagby vera"]
    )


def test_equal_items_are_not_told_apart_by_a_guess(opened, path):
    bags = {"a": ["coin"], "b": ["coin"], "c": [], "mood": "calm", "other": "cross"}
    with gt.record(path, world=gt.JsonWorld(bags)) as recorder:
        act(recorder, "taxman", 1, "tax", {"a": [], "b": [], "c": ["coin"]})
        act(recorder, "bard", 2, "sing", {"mood": "cross", "other": "calm"})
    page = opened(path, view="tick=2&value=/c/0")
    expect(page.locator(".move code")).to_have_text(["/a or /b → /c"])
    value(page, "/mood").click()
    expect(page.locator(".move")).to_have_count(0)


def owner(name, *items):
    return Thing(name=name, bag=[Thing(name=item) for item in items])


def steal(thief, victim):
    thief.bag.append(victim.bag.pop())


def barter(one, other):
    one.bag[0], other.bag[0] = other.bag[0], one.bag[0]


def bag(name):
    return f"/npcs/[name={name}]/bag"


THEFT = f"{bag('ann')} → {bag('bob')}"


@pytest.mark.parametrize(
    ("then", "trails"),
    [
        (lambda npcs: npcs.reverse(), {"bob/ring": [THEFT], "cid/cup": [], "dee/hat": []}),
        (lambda npcs: npcs.pop(0), {"bob/ring": [THEFT], "cid/cup": []}),
        (lambda npcs: npcs.__setitem__(1, owner("orc", "ring")), {"orc/ring": []}),
        (
            lambda npcs: barter(npcs[1], npcs[2]),
            {
                "cid/ring": [f"{bag('bob')} → {bag('cid')}", THEFT],
                "bob/cup": [f"{bag('cid')} → {bag('bob')}"],
            },
        ),
        (
            lambda npcs: steal(npcs[3], npcs.pop(1)),
            {"dee/ring": [f"{bag('bob')} → {bag('dee')}", THEFT]},
        ),
    ],
    ids=["reordered", "death", "respawn", "barter", "loot"],
)
def test_a_trail_follows_names_and_not_indexes(opened, path, then, trails):
    npcs = [owner("ann", "ring"), owner("bob"), owner("cid", "cup"), owner("dee", "hat")]
    with gt.record(path, world=gt.watch({"npcs": npcs})) as recorder:
        for tick, deed in [(1, lambda npcs: steal(npcs[1], npcs[0])), (2, then)]:
            with recorder.run(session="s", actor="someone", tick=tick):
                deed(npcs)
    page = opened(path)
    for asked, moves in trails.items():
        name, item = asked.split("/")
        visit(page, f"tick=2&value={bag(name)}/[name={item}]")
        expect(page.locator("#why h3")).to_contain_text(f'"name": "{item}"')
        assert page.locator(".move code").all_text_contents() == moves, asked


def test_a_label_that_several_had_is_not_said_to_be_removed(opened, path, gametrace):
    with gt.record(path, world=gt.JsonWorld({"bag": []})) as recorder:
        for tick, count in enumerate([1, 2, 1], 1):
            act(recorder, "cid", tick, "trade", {"bag": [{"name": "potion"}] * count})
    page = opened(path, view="tick=3&value=/bag/[name=potion]")
    expect(page.locator(".cause > code")).to_contain_text(["several had"] * 2 + ["added"])
    text = gametrace("blame", path, "/bag/[name=potion]", "--format", "text").out
    assert (text.count("(several had the label"), "removed" in text) == (2, False)


def test_a_load_does_not_change_the_verdict_or_hide_a_warning(opened, path):
    page = opened(record_burglary(path))
    expect(page.locator("#verdict .badge")).to_have_text("✓sealed")
    expect(page.locator("#verdict code")).to_contain_text(gt.verify(path)["head"][:12])
    path.write_bytes(path.read_bytes()[:-20])
    expect(opened(path).locator(".remark.warning")).to_contain_text("torn last line")


def test_after_a_load_the_value_is_from_the_save(opened, path):
    page = opened(record_burglary(path), view="axis=ticks")
    expect(page.locator("#plays option")).to_have_text(["Play 1", "Play 2, after a loaded save"])
    page.select_option("#plays", index=1)
    expect(page.locator("#world-news")).to_have_text("From a loaded save at tick 10")
    page.fill("#tick", "15")
    page.press("#tick", "Enter")
    value(page, "/door").click()
    expected = ["from a loaded save at tick 10", "by guard, with open, at tick 10"]
    assert causes(page)[:2] == expected
    expect(page.locator(".abandoned > summary")).to_have_text("2 changes that a load has undone")
    expect(page.locator("#run-heading h2")).to_contain_text("guard")


def test_a_guessed_save_opens_no_run(opened, path):
    page = opened(record_burglary(path, tick=None), view="play=2&tick=15&value=/door")
    expect(page.locator(".cause").first).to_contain_text("does not show for certain")
    expect(page.locator("#run-heading h2")).not_to_contain_text("burglar")


def test_the_tick_axis_shows_one_play_at_a_time(opened, path):
    page = opened(record_burglary(path), view="axis=ticks")
    for play, counts in [(0, {"0"}), (1, {"0", "1"})]:
        page.select_option("#plays", index=play)
        seen = []
        for share in range(0, 10_001, 500):
            page.locator("#scrubber").fill(str(share))
            seen.append(value(page, "/n").locator("b").text_content())
        assert (set(seen), seen) == (counts, sorted(seen))


@pytest.fixture
def slow(path):
    with gt.record(path, world=gt.JsonWorld({"gold": 0})) as recorder:
        for tick in range(90, 160, 10):
            act(recorder, "miner", tick, "mine", {"gold": tick})
            if tick == 100:
                finish = begun_elsewhere(recorder.run(session="s", actor="sage", tick=100))
        finish(lambda run: None)
    return path


def test_a_slow_run_does_not_bring_a_later_world_to_its_tick(opened, slow):
    page = opened(slow, view="axis=ticks")
    page.fill("#tick", "100")
    page.press("#tick", "Enter")
    expect(page.locator("#world-title")).to_have_text("World at tick 100")
    expect(value(page, "/gold").locator("b")).to_have_text("100")
    page.keyboard.press("End")
    expect(page.locator("#world-title")).to_have_text("World at tick 150")
    expect(page.locator("#position")).to_contain_text("of tick 100")


def test_the_cursor_never_goes_back_on_the_tick_axis(opened, slow):
    page = opened(slow, view="axis=ticks&entry=2")
    places = []
    for _ in lines_of(slow):
        page.keyboard.press("ArrowRight")
        places.append(int(page.locator("#scrubber").input_value()))
    assert places == sorted(places)
    assert len(set(places)) == 7


def test_a_tick_that_is_no_number_is_refused(opened, slow):
    page = opened(slow, view="tick=120")
    expect(page.locator("#run-heading")).to_contain_text("tick 120")
    page.fill("#tick", "soon")
    page.press("#tick", "Enter")
    expect(page.locator("#tick")).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#world-title")).to_have_text("World at tick 120")


def test_the_number_that_blame_gives_opens_that_change(opened, path):
    with gt.record(path, world=gt.JsonWorld({"a": 0, "b": 0})) as recorder:
        act(recorder, "ann", 1, "set", {"a": 1})
        act(recorder, "bob", 2, "set", {"a": 2})
        act(recorder, "cy", 3, "set", {"b": 3})
    bob, cy = (gt.blame(path, it)["changes"][-1]["sequence"] for it in ("/a", "/b"))
    page = opened(path)
    for view in (f"entry={bob}&value=/a", f"entry={cy}&value=/a", f"entry={cy + 1}&value=/a"):
        visit(page, view)
        expect(page.locator("#why h3")).to_have_text("Why is /a 2?")
        expect(page.locator("#run-heading h2")).to_contain_text("bob")
    visit(page, f"entry={bob + 1}&value=/b")
    expect(page.locator("#run-heading h2")).not_to_contain_text("bob")


def test_a_pin_stays_with_its_npc_while_scrubbing(opened, path):
    npcs = [{"name": "rat", "hp": 1}, {"name": "smith", "hp": 9}]
    with gt.record(path, world=gt.JsonWorld({"npcs": npcs})) as recorder:
        act(recorder, "cat", 1, "eat", [{"op": "remove", "path": "/npcs/0"}])
        act(recorder, "wolf", 2, "bite", [{"op": "replace", "path": "/npcs/0/hp", "value": 4}])
    page = opened(path, view="entry=2")
    value(page, "/npcs/[name=smith]/hp").click()
    page.get_by_role("button", name="Pin", exact=True).click()
    page.locator("#scrubber").fill("10000")
    expect(page.locator("#pins .value")).to_have_text("/npcs/[name=smith]/hp9→4")
    assert causes(page)[0] == "by wolf, with bite, at tick 2"
    page.wait_for_url("**pin=*")
    page.reload()
    page.get_by_role("button", name="Unpin /npcs").click()
    expect(page.locator("#pins .value")).to_have_count(0)


class Purse:
    gold = 0

    def apply(self, mutation):
        print("earning")
        self.gold += mutation.payload

    def snapshot(self):
        return {"gold": self.gold}

    def restore(self, snapshot):
        self.gold = snapshot["gold"]


def test_the_games_own_world_is_run_only_when_it_is_named(opened, path, gametrace):
    with gt.record(path, world=Purse()) as recorder:
        recorder.mutate("earn", 5, actor="smith", tick=1)
    expect(opened(path, view="tick=1").locator(".doubt")).to_contain_text("--world")
    world = ("--world", f"{__name__}:Purse")
    page = opened(path, *world, view="tick=1&value=/gold")
    expect(page.locator(".cause").first).to_contain_text("0 → 5by smith")
    assert b"earning" not in gametrace("inspect", path, *world).stdout


def test_a_scene_has_the_warnings_of_replay_until_its_start_is_given(opened, tmp_path):
    log, start = corpus("coreai/semantics"), tmp_path / "start.json"
    page = opened(log)
    page.keyboard.press("End")
    expect(value(page, "/Wall_3")).to_have_count(1)
    warnings = gt.replay(log)["warnings"]
    assert len(warnings) == 2
    for warning in warnings:
        expect(page.locator(".doubt")).to_contain_text(warning)
    start.write_text(json.dumps({"objects": START, "prefabs": PREFABS}))
    page = opened(log, "--start", start)
    page.keyboard.press("End")
    expect(value(page, "/Gate")).to_have_count(1)
    expect(value(page, "/Wall_3").or_(page.locator(".doubt"))).to_have_count(0)


def test_a_change_between_two_runs_has_the_range_of_their_ticks(opened, path):
    page = opened(taxed(path))
    visit(page, "tick=5&value=/gold")
    expect(page.locator("#why h3")).to_have_text("Why is /gold -180?")
    assert [it.rpartition(" at ")[2] for it in causes(page)[:2]] == ["tick 4..5", "tick 1..4"]
