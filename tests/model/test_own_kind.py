"""A kind and a fitter can be added as docs/architecture.md says, with one entry each."""

import torch

from qswm_hybrid import QSWM, load_data
from qswm_hybrid.backends.classical import Linear
from qswm_hybrid.model.kinds import KINDS
from qswm_hybrid.model.kinds.base import Rule
from qswm_hybrid.model.kinds.window import WindowKind
from qswm_hybrid.training.fitters import FITTERS, Fitter


class PlainDescent(Fitter):
    def fit(self, model, train, validation, monitor):
        optimiser = torch.optim.SGD(model.parameters(), self.settings.learning_rate)
        if self.trained:
            monitor.start_loss = model.eval().loss((validation or train)[:]).item()
        with monitor.watching("Descending"):  # which leaves the model with its best weights
            for _ in range(self.settings.epochs or 5):
                optimiser.zero_grad()
                loss = model.train().loss(train[:])  # indexing Windows gives a Batch
                loss.backward()
                optimiser.step()
                held_out = validation and model.eval().loss(validation[:]).item()
                monitor.end_epoch(loss.item(), held_out)
        return monitor.log


class Markov(Linear):
    """A backend that marks the models of the new kind."""


class MarkovKind(WindowKind):
    name = "Markov"
    rules = (
        Rule("history", "1, as the last observation tells all", lambda settings, profile: 1),
        *WindowKind.rules,
    )
    fitter = "plain"

    def suits(self, recipe, given, profile):
        return recipe.is_a(Markov)

    def searches(self, settings, model):
        return False


def test_a_new_kind_gives_its_defaults_and_its_fitter(monkeypatch):
    monkeypatch.setitem(FITTERS, "plain", PlainDescent)
    KINDS.insert(0, MarkovKind())
    try:
        model = QSWM(Markov)
        log = model.fit(load_data("oscillator:steps=200"), progress=False)
    finally:
        del KINDS[0]
    assert (model.history, len(log.train_loss)) == (1, 5)
