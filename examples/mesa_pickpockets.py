"""Villagers wander over a Mesa grid, and one picks pockets. The lines marked "added" record it.

Run it, then `gametrace blame traces/pickpockets.jsonl /villagers/0/coins`.

A Mesa model keeps its generator's seed state in `_rng`. Seed the model or exclude that name, or
else two records differ there.
"""

import mesa
from mesa.discrete_space import CellAgent, OrthogonalMooreGrid

import otel_gametrace as gt  # added


class Villager(CellAgent):
    def __init__(self, model, name, cell):
        super().__init__(model)
        self.name, self.cell, self.coins = name, cell, 5

    def step(self):
        with recorder.run(session="village", actor=self.name, tick=self.model.steps):  # added
            self.cell = self.cell.neighborhood.select_random_cell()
            for other in self.cell.agents:
                if self.name == "Fagin" and other is not self and other.coins:
                    other.coins -= 1
                    self.coins += 1


class Village(mesa.Model):
    def __init__(self):
        super().__init__(seed=3)
        self.grid = OrthogonalMooreGrid((3, 3), torus=True, random=self.random)
        self.villagers = [
            Villager(self, name, self.grid.all_cells.select_random_cell())
            for name in ("Ada", "Bram", "Fagin", "Mira")
        ]

    def step(self):
        self.agents.shuffle_do("step")


model = Village()
world = gt.watch(model, exclude=["random", "*rng", "*step", "connections"])  # added
with gt.record("traces/pickpockets.jsonl", world=world, mode="overwrite") as recorder:  # added
    for _ in range(20):
        model.step()
        recorder.checkpoint(tick=model.steps)  # added
print({villager.name: villager.coins for villager in model.villagers})
