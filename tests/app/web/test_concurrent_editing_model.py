"""Random actions in four tabs of two users, checked against a model of the users' inputs and choices.

Every edit adds a box in a new grid cell, so a version is a set of cells. It includes another version only if its
author had that one on screen.
"""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect
from sqlalchemy import select

from app.formats.importer.pipeline import ImportOptions, import_path
from db.tables import ConflictVersion, Draft, Image, Revision
from tests.app.web.label_harness import Network
from tests.helpers.support import add_users, write_image

IMAGE_COUNT = 8
CELL_SIZE, COLUMN_COUNT = 6, 16
ACTION_COUNTS = {
    "edit": 9,
    "submit": 9,
    "race": 9,
    "open_image": 4,
    "resolve_conflict": 10,
    "go_back": 6,
    "skip": 2,
    "focus": 3,
    "reload": 6,
    "change_network": 8,
    "expire_leases": 4,
}

# Records what is on screen at each edit and each Enter, without relying on the outbox.
RECORDER_SCRIPT = """
window.inputs = [];
window.beforeMount = async () => {
  const { prototype } = (await import("./ui/canvas/editor.js")).Editor;
  const { open, commit } = prototype;
  let editor;
  const record = (isSubmitted) => {
    const imageId = Number(document.querySelector("[data-image]")?.dataset.image);
    const boxes = imageId ? editor.evidence.marks.map(({ at }) => at) : [];
    if (boxes.length) inputs.push([imageId, isSubmitted, boxes]);
  };
  prototype.open = function (...parameters) { editor = this; open.apply(this, parameters); };
  prototype.commit = function (evidence) { commit.call(this, evidence); record(false); };
  document.addEventListener("keydown", ({ key }) => key === "Enter" && record(true));
};
"""
READ_PANELS_SCRIPT = """(panels) => panels.map((panel) =>
  [...panel.querySelectorAll("rect")].map(({ x, y }) => [x.baseVal.value, y.baseVal.value]))"""


def to_cells(boxes):
    return frozenset((box[0] // CELL_SIZE, box[1] // CELL_SIZE) for box in boxes)


@dataclass(frozen=True)
class Version:
    image_id: int
    author: str
    cells: frozenset

    def is_included_in(self, versions):
        return any(other.image_id == self.image_id and self.cells <= other.cells for other in versions)


def read_versions(session, query):
    rows = session.scalars(query)
    return [Version(row.image_id, row.author, to_cells(mark.at for mark in row.evidence.marks)) for row in rows]


class Simulation:
    def __init__(self, harness, seed):
        self.harness = harness
        self.random = random.Random(seed)
        self.counts = Counter()
        self.user_by_tab = {
            harness.open_tab(user, RECORDER_SCRIPT): user for user in ("lead", "lead", "annotator", "annotator")
        }
        self.inputs_by_tab = {tab: [] for tab in self.user_by_tab}
        self.submitted = []
        self.not_chosen = []

    def run_step(self, action):
        tab = self.random.choice(list(self.user_by_tab))
        getattr(self, action)(tab)
        self.record_inputs(tab)
        self.check_invariants()

    def record_inputs(self, tab):
        for image_id, is_submitted, boxes in tab.page.evaluate("inputs.splice(0)"):
            version = Version(image_id, self.user_by_tab[tab], to_cells(boxes))
            self.inputs_by_tab[tab].append(version)
            if is_submitted:
                self.submitted.append(version)

    def edit(self, tab):
        tab.page.bring_to_front()
        tab.page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
        row, column = divmod(self.counts["edit"], COLUMN_COUNT)
        self.counts["edit"] += 1
        left, top = CELL_SIZE * column + 1.5, CELL_SIZE * row + 1.5
        tab.press("b")
        with suppress(ValueError, AttributeError):  # no image is on screen
            tab.drag(left, top, left + 3, top + 3)

    def submit(self, tab):
        if self.random.random() < 0.7:
            self.edit(tab)
        tab.press("Enter")

    def race(self, tab):
        """Edit one image in two tabs during an outage, which independent actions would rarely do."""
        other_tabs = [other for other in self.user_by_tab if other != tab]
        weights = [4 if self.user_by_tab[other] == self.user_by_tab[tab] else 1 for other in other_tabs]
        racing_tabs = [tab, *self.random.choices(other_tabs, weights)]
        image_id = self.random.randint(1, IMAGE_COUNT)
        self.harness.network = Network.UP
        for racing_tab in racing_tabs:
            racing_tab.open_image(image_id)
        self.harness.network = self.random.choice([Network.DOWN, Network.WRITES_FAIL, Network.RESPONSES_LOST])
        for racing_tab in racing_tabs:
            self.edit(racing_tab)
            if self.random.random() < 0.7:
                racing_tab.press("Enter")
            self.record_inputs(racing_tab)
        self.harness.network = Network.UP
        for racing_tab in racing_tabs:
            racing_tab.poll()

    def go_back(self, tab):
        tab.press("a")

    def skip(self, tab):
        tab.press("d")

    def focus(self, tab):
        tab.focus()

    def open_image(self, tab):
        image_id = self.random.randint(1, 2)  # few images, so that edits collide
        with suppress(PlaywrightError):  # during an outage
            tab.open_image(image_id)

    def reload(self, tab):
        tab.page.reload()
        if self.harness.network == Network.DOWN:  # the page starts only once the server answers
            self.harness.network = Network.WRITES_FAIL
        tab.root.locator("[data-state]").wait_for()

    def change_network(self, _):
        is_up = self.harness.network == Network.UP
        self.harness.network = self.random.choice(list(Network)) if is_up else Network.UP
        for tab in self.random.sample(list(self.user_by_tab), 2):
            tab.poll()

    def expire_leases(self, _):
        self.harness.expire_leases()

    def resolve_conflict(self, tab):
        """Return whether a conflict was resolved."""
        keeps_local = self.random.random() < 0.5
        if self.harness.network != Network.UP:
            return False
        tab.poll()
        compare_button = tab.page.get_by_role("button", name="Compare versions")
        dialog = tab.page.get_by_role("dialog")
        if not compare_button.is_visible():
            return False
        tab.page.bring_to_front()
        tab.page.mouse.move(5, 5)  # starts a renewal that is due, which blocks input
        expect(tab.root.locator("[data-ref=renewing]")).to_be_hidden()
        compare_button.click()
        dialog.locator("section").first.wait_for()
        image_id = int(dialog.locator("img").first.get_attribute("src").split("/")[2])
        local_cells, *stored_cells = map(to_cells, dialog.locator("section").evaluate_all(READ_PANELS_SCRIPT))
        keeps_local = keeps_local and dialog.get_by_role("button", name="Keep mine").is_visible()
        tab.click_button("Keep mine" if keeps_local else "Keep the stored version")
        expect(dialog).to_be_hidden()
        self.not_chosen += (Version(image_id, "", cells) for cells in (stored_cells if keeps_local else [local_cells]))
        self.counts["conflict"] += 1
        return True

    def check_invariants(self):
        """Compare the database with the recorded inputs, and return the number of tabs with an empty outbox."""
        saved_tabs = [
            tab for tab in self.user_by_tab if tab.root.locator("[data-state=saved], [data-state=pending]").count()
        ]
        with self.harness.store.read_transaction() as session:
            labels = read_versions(session, select(Revision).join(Image, Image.revision_id == Revision.id))
            revisions = read_versions(session, select(Revision))
            drafts = read_versions(session, select(Draft))
            archived = read_versions(session, select(ConflictVersion))

        # Every stored version was entered by a user, and no submission is stored twice.
        assert Counter(revisions) <= Counter(self.submitted)
        assert {*drafts, *archived} <= {version for versions in self.inputs_by_tab.values() for version in versions}

        for version in (version for tab in saved_tabs for version in self.inputs_by_tab[tab]):
            # What is shown as saved is stored.
            assert version.is_included_in([*revisions, *drafts, *archived])
            if version in self.submitted:
                assert version in revisions or version.is_included_in(self.not_chosen)
            # Nothing is replaced without a choice.
            assert version.is_included_in([*labels, *drafts, *self.not_chosen])
        return len(saved_tabs)

    def resolve_all_conflicts(self):
        self.harness.network = Network.UP
        while [tab for tab in self.user_by_tab if self.resolve_conflict(tab)]:
            pass
        for tab in self.user_by_tab:
            tab.root.locator("[data-state=saved], [data-state=pending]").wait_for()


@pytest.mark.parametrize("seed", [1])
def test_random_concurrent_edits_are_never_lost_overwritten_or_duplicated(harness, project, tmp_path, seed):
    for index in range(IMAGE_COUNT - 4):
        write_image(tmp_path / "more" / f"{index}.png")
    import_path(project, tmp_path / "more", ImportOptions())
    add_users(project, lead="lead", annotator="annotator")
    simulation = Simulation(harness, seed)
    for tab in simulation.user_by_tab:
        tab.root.locator("[data-state]").wait_for()
    actions = list(Counter(ACTION_COUNTS).elements())
    simulation.random.shuffle(actions)
    for action in actions:
        simulation.run_step(action)
    simulation.resolve_all_conflicts()
    assert simulation.check_invariants() == len(simulation.user_by_tab)
    assert len(simulation.submitted) >= 5 and simulation.counts["conflict"] >= 2
