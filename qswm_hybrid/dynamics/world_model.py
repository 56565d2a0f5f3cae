"""The world model: `observe` and `imagine` over a belief, on tensors that have been checked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.data.sites import to_sites
from qswm_hybrid.data.windows import Stretches
from qswm_hybrid.dynamics.belief import Belief, Origin
from qswm_hybrid.dynamics.consistency import compares, inconsistency, landmarks
from qswm_hybrid.dynamics.encoders import Mode
from qswm_hybrid.dynamics.gaps import gaps_after, steps_since
from qswm_hybrid.dynamics.loop import Kept, Loop, Watch
from qswm_hybrid.dynamics.parts import Parts
from qswm_hybrid.dynamics.rollout import Rollout
from qswm_hybrid.kernels import scan
from qswm_hybrid.kernels.trace.vetting import traceable
from qswm_hybrid.networks.codecs import NEVER_SEEN
from qswm_hybrid.support.errors import QSWMError

Feedback = Literal["nothing", "likeliest", "drawn"]
# What a rollout keeps of each step, by whether it decodes as it goes.
_KEPT: dict[bool, tuple[Kept, ...]] = {False: ("features",), True: ("features", "outputs")}


def _for_each_site(values: Tensor, rows: int) -> Tensor:
    """Give each of the `rows` of a lattice its episode's values."""
    return values if rows == len(values) else values.repeat_interleave(rows // len(values), 0)


class WorldModel(Parts):
    """A model that forms beliefs from histories, and imagines what follows them.

    The only path from a history to a forecast runs through the backend's state.

        observation -> encoder -> observe -> state -> step(action) -> readout -> head -> forecast
    """

    def feedback(self, mode: Mode | None = None) -> Feedback:
        """What a rollout in this mode observes as it goes; by default in the mode that the model
        trains for.
        """
        mode = mode or self.mode
        if mode in self.encoder.refuses:
            raise QSWMError(self.encoder.refuses[mode])
        return "nothing" if mode == "latent" else "likeliest"

    # Beliefs

    def start(self, history: Tensor, past_actions: Tensor, known: Tensor | None = None) -> Belief:
        """The belief after observations (episodes, time, ...) and the actions between them.

        Where `known` (episodes, time) is false, the episode hasn't begun.
        """
        seen, present = self._marked(history)
        taken = self._taken(past_actions, len(seen))
        if known is not None:
            seen = seen * known[..., None]
            taken = taken * known[:, :-1, None]
        belief = self._opened(history, seen[:, 0], present[:, 0])
        if self._lacks(present[:, 0]):
            belief = self._with_gaps(belief, present[:, :1], None)
        return self._observed(belief, taken, seen[:, 1:], present[:, 1:])

    def _opened(self, history: Tensor, first: Tensor, present: Tensor) -> Belief:
        """The belief after the `first` observation of a history, which has been marked."""
        levels = first[:, :0]
        if self.baseline is not None:
            value = first[:, : self.baseline.size]
            levels = self.baseline.open(value, self.observations.entries(~present))
            first = self.departed(levels, value, first, None)
        state, recent = self.encoder.open(self.backend, first)
        unseen = self.unseen_at_first(present)
        lattice = history.shape[2 : 2 + self.encoder.lattice_axes]
        informed, origin = unseen.new_ones(len(unseen), 1), Origin.of(self)
        return Belief(state, recent, levels, unseen, informed, 1, lattice, history.dtype, origin)

    def _lacks(self, present: Tensor) -> bool:
        """Whether a value is missing. A model without gaps never looks, so it can be traced."""
        return self.encoder.takes_gaps and not present.all()

    def _with_gaps(self, belief: Belief, present: Tensor, before: Belief | None) -> Belief:
        """Return the belief with what `gaps_after` gives for the last of some observations."""
        gaps = gaps_after(present, self.baseline, before)
        informed, absence, ages = (each[:, -1].clone() for each in gaps)
        return replace(belief, informed=informed, absence=absence, ages=self._within_reach(ages))

    @staticmethod
    def unseen_at_first(present: Tensor) -> Tensor:
        """`unseen` after an episode's first observation, given which of its elements are present,
        (rows, elements).
        """
        return torch.where(present.any(-1), 0, NEVER_SEEN)

    def observe(self, belief: Belief, actions: Tensor, observations: Tensor) -> Belief:
        """The belief after `actions` (episodes, k, ...) and the k observations that they led to."""
        seen, present = self._marked(observations)
        return self._observed(belief, self._taken(actions, len(seen)), seen, present)

    def _observed(self, belief: Belief, taken: Tensor, seen: Tensor, present: Tensor) -> Belief:
        if not seen.shape[1]:
            return belief
        if self.encoder.remembers:
            belief = Loop(self, belief).filter(taken, seen, self._holes(seen, present)).end
        else:
            levels, departures = self._departures(belief.levels, seen)
            recent = self.encoder.push(belief.recent, departures.flatten(1), taken.flatten(1))
            belief = replace(belief, recent=recent, levels=levels)
        unseen = self._within_reach(self.ahead(belief.unseen, present.any(-1))[:, -1])
        if belief.ages is not None or self._lacks(present):
            belief = self._with_gaps(belief, present, belief)
        else:
            belief = replace(belief, informed=belief.informed + seen.shape[1])
        return replace(belief, unseen=unseen, length=belief.length + seen.shape[1], settled=False)

    def _within_reach(self, ages: Tensor) -> Tensor:
        """Count a value that has left the window as never seen."""
        if self.encoder.remembers:
            return ages
        return ages.masked_fill(ages >= self.encoder.history, NEVER_SEEN)

    def errors(self, belief: Belief, actions: Tensor, observations: Tensor) -> Tensor:
        """Return each real observation less its forecast from all before it, standardised.

        The arguments are those of `observe`. A missing value has an error of NaN.
        """
        seen, present = self._marked(observations)
        inputs = self._taken(actions, len(seen)), seen, self._holes(seen, present)
        outputs = Loop(self, belief, ("outputs",)).filter(*inputs).kept["outputs"]
        errors = seen[..., : self.observations.size] - self.observations.feedback(outputs)
        return errors.where(present, torch.nan)

    def _departures(self, levels: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """The levels after complete observations, and what the encoder sees of those."""
        if (baseline := self.baseline) is None:
            return levels, seen

        def turn(carry: Sequence[Any], given: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
            return [baseline.push(carry[0], given[0])], [baseline.departure(carry[0], given[0])]

        (levels,), (departures,) = scan(turn, [levels], [seen])
        return levels, departures

    def carried(self, history: Tensor, past_actions: Tensor) -> Tensor:
        """The belief after each observation as numbers, (episodes, time, width), where the state
        has that form.
        """
        first = self.start(history[:, :1], past_actions[:, :0])
        opening = self.row_of(first)[:, None]
        if history.shape[1] == 1:
            return opening
        seen, present = self._marked(history[:, 1:])
        taken = self._taken(past_actions, len(seen))
        run = Loop(self, first, ("carried",)).filter(taken, seen, self._holes(seen, present))
        return torch.cat([opening, run.kept["carried"]], 1)

    def row_of(self, belief: Belief) -> Tensor:
        """A belief as the numbers that `holding` takes, where the state has that form."""
        flat = cast(Tensor, self.backend.flatten_state(belief.state))
        return torch.cat([flat, belief.recent, belief.levels], 1)

    def holding(self, belief: Belief, carried: Tensor, unseen: Tensor) -> Belief:
        """A belief like this one, for the episodes that rows of `carried` describe."""
        widths = [belief.recent.shape[1], belief.levels.shape[1]]
        flat, recent, levels = carried.split([carried.shape[1] - sum(widths), *widths], 1)
        state = self.backend.unflatten_state(belief.state, flat)
        return replace(belief, state=state, recent=recent, levels=levels, unseen=unseen)

    def select(self, belief: Belief, episodes: Tensor) -> Belief:
        """Pick or repeat episodes."""
        sites = belief.lattice.numel()
        rows = (episodes[:, None] * sites + torch.arange(sites, device=episodes.device)).flatten()
        return replace(
            belief,
            state=self.backend.select(belief.state, rows),
            recent=belief.recent[rows],
            levels=belief.levels[rows],
            unseen=belief.unseen[rows],
            informed=belief.informed[rows],
            absence=None if belief.absence is None else belief.absence[rows],
            ages=None if belief.ages is None else belief.ages[rows],
            action=None if belief.action is None else belief.action[episodes],
            disturbance=None if belief.disturbance is None else belief.disturbance[episodes],
        )

    def state(self, belief: Belief) -> Any:
        """The backend's state after all that the belief has seen, before the next step."""
        if belief.settled:
            return belief.state
        return self.encoder.absorb(self.backend, belief.state, belief.recent, belief.lattice, None)

    def settle(self, belief: Belief) -> Belief:
        """The same belief with its history encoded, so that no rollout from it does that again."""
        # To take in a window again changes nothing, but a state that remembers must not see an
        # observation twice.
        recent = torch.zeros_like(belief.recent) if self.encoder.remembers else belief.recent
        return replace(belief, state=self.state(belief), recent=recent, settled=True)

    def require_own(self, belief: Belief) -> None:
        """Refuse a belief that other weights formed."""
        if belief.origin.model is not self:
            raise QSWMError(
                "This belief comes from another model. Observe its history again with this one."
            )
        if belief.origin != Origin.of(self):
            raise QSWMError(
                "The model's weights have changed since it formed this belief. Observe its "
                "history again."
            )

    # Rollouts

    def imagine(
        self,
        belief: Belief,
        actions: Tensor,
        feedback: Feedback | None = None,
        *,
        generator: torch.Generator | None = None,
        episodes: Tensor | None = None,
        watch: Watch | None = None,
        decode: bool = True,
    ) -> Rollout:
        """What follows from `actions`, of shape (episodes, horizon, ...).

        Args:
            belief: where to start.
            actions: one for each step.
            feedback: what the model observes after each step; by default what it trains for.
            generator: draws the observations that are fed back, where `feedback` is "drawn".
            episodes: the episode of `belief` that each row of `actions` starts from; by default
                each in turn.
            watch: what to keep of the states, as the rollout's `views`.
            decode: false where the forecasts won't be asked for, which saves the decoder's time.
        """
        feedback = feedback or self.feedback()
        if feedback == "nothing":  # the history is encoded once, however many plans start from it
            belief = self.settle(belief)
        if episodes is not None:
            belief = self.select(belief, episodes)
        taken = self._taken(actions, len(belief.recent))
        unseen = belief.unseen[:, None] + torch.arange(taken.shape[1] + 1, device=taken.device)
        noise = None
        if feedback == "drawn":  # a draw tells the model as much as an observation does
            unseen = self.ahead(belief.unseen, taken.new_ones(taken.shape[:2], dtype=torch.bool))
            codec = self.observations
            noise = codec.noise(unseen[:, :-1], codec.size, generator).to(taken)
        ahead = unseen[:, :-1]
        if feedback == "nothing":
            decode = (decode and self.decodes_as_it_goes) or self.baseline is not None
            run = Loop(self, belief, _KEPT[decode], watch).imagine_latent(taken)
        else:
            by_state = noise is not None and self.errs_by_state
            loop = Loop(self, belief, _KEPT[True], watch)
            run = loop.imagine(taken, noise, ahead if by_state else None)
        features, outputs = run.kept["features"], run.kept.get("outputs")
        end = replace(run.end, unseen=unseen[:, -1], settled=feedback == "nothing")
        return Rollout(
            self, features, taken, ahead, belief.lattice, outputs, noise, run.views, end, generator
        )

    def draw_path(self, belief: Belief, actions: Tensor, generator: torch.Generator) -> Tensor:
        """Random observations, of which the model takes in each before it draws the next."""
        return self.imagine(belief, actions, "drawn", generator=generator).values

    def stretch(
        self, batch: Batch, shown: Tensor
    ) -> tuple[Belief, tuple[Tensor, Tensor, Tensor | None], Tensor]:
        """Return what it takes to filter a batch, with the targets that are `shown` observed.

        That is the belief after its first observation, the inputs of `Loop.filter` for all later
        ones, and the steps without an observation before each of those.
        """
        shown = nn.functional.pad(shown, (0, 0, batch.history.shape[1], 0), value=True)
        seen, present = self._marked(torch.cat([batch.history, batch.targets], 1), shown)
        taken = self._taken(torch.cat([batch.past_actions, batch.actions], 1), len(seen))
        belief = self._opened(batch.history, seen[:, 0], present[:, 0])
        inputs = taken, seen[:, 1:], self._holes(seen[:, 1:], present[:, 1:])
        return belief, inputs, self.ahead(belief.unseen, present[:, 1:].any(-1))[:, :-1]

    def follow(self, batch: Batch, shown: Tensor) -> Rollout:
        """Return the steps after a history, with the targets that are `shown` observed."""
        belief, inputs, ahead = self.stretch(batch, shown)
        decodes = self.decodes_as_it_goes or self.baseline is not None or self.mode == "reencode"
        kept = Loop(self, belief, _KEPT[decodes]).filter(*inputs).kept
        warm_up = batch.past_actions.shape[1]
        features, taken, ahead = (
            each[:, warm_up:] for each in (kept["features"], inputs[0], ahead)
        )
        outputs = kept["outputs"][:, warm_up:] if decodes else None
        return Rollout(self, features, taken, ahead, belief.lattice, outputs)

    def last_step(self, belief: Belief, actions: Tensor) -> tuple[Any, Tensor, Tensor]:
        """Return what one circuit needs to give the last forecast of a rollout.

        That is a state, the evidence that it then observes, and the encoded actions that step it.
        """
        evidence = self.encoder.evidence(belief.recent, belief.lattice, None)
        return belief.state, evidence, self._taken(actions, len(evidence))

    # From the data's units

    def _marked(self, observations: Tensor, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Observations as the encoder takes them, (rows, time, width), and which elements are
        present.
        """
        values = to_sites(observations, self.encoder.lattice_axes)
        encoded = self.observations.encode(values, self.weight.dtype)
        present = self.observations.present(values)
        if shown is not None:
            present = present & shown
            encoded = encoded * self.observations.entries(present)
        return self.encoder.mark(encoded, present), present

    def _taken(self, actions: Tensor, rows: int) -> Tensor:
        """Encoded actions, (rows, time, size)."""
        return _for_each_site(self.actions.encode(actions, self.weight.dtype), rows)

    def _holes(self, seen: Tensor, present: Tensor) -> Tensor | None:
        """1 at each missing entry for which the model's own forecast stands in, if there is any.

        A model that trains on its own forecasts bridges a gap with them, and so does a baseline.
        """
        if (self.mode == "latent" and self.baseline is None) or present.all():
            return None
        return self.observations.entries(~present).to(seen.dtype)

    def ahead(self, unseen: Tensor, informed: Tensor) -> Tensor:
        """`unseen` before each step and after the last, (rows, time + 1), given which steps end in
        an observation.
        """
        return steps_since(unseen, informed & self.encoder.listens)

    # Training

    def warm_up(self, length: int) -> int:
        """Return how many of an episode's `length` observations come before the usual errors."""
        return self.encoder.history

    def short_histories(self, count: int) -> list[int]:
        """Return the lengths at which errors before the end of the warm-up are measured."""
        return [1, *(self.encoder.history + 2**doubling - 1 for doubling in range(count - 1))]

    @property
    def lead(self) -> int:
        """The observations of an episode that come before the first target of its `windows`."""
        opens = self.signals is not None and not self.encoder.remembers
        return 1 if opens else self.encoder.history

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        """What training learns from."""
        if self.encoder.remembers:
            return Stretches(data, self.encoder.history, horizon)
        return Windows(data, self.encoder.history, horizon, openings=self.signals is not None)

    def loss(self, batch: Batch) -> Tensor:
        """What training lowers: the mean loss per element and step of a rollout.

        The rollout sees those of its targets that the batch shows.
        """
        batch = batch.to(self.weight.device)
        encoded = None
        if batch.shown is not None:
            rollout = self.follow(batch, batch.shown)
        elif self.training and self.consistency and compares(batch):
            belief, encoded = self._landmarks(batch)
            rollout = self.imagine(belief, batch.actions)
        else:
            belief = self.start(batch.history, batch.past_actions, batch.known)
            rollout = self.imagine(belief, batch.actions)
        targets = to_sites(self.knowable(batch), self.encoder.lattice_axes)
        mask = _for_each_site(batch.mask, len(targets))
        loss = self.observations.loss(rollout.outputs, targets, mask, rollout.ahead)
        if self.signals is not None:
            loss = loss + self.signals.loss(rollout.features, rollout.taken, batch)
        if encoded is not None:
            drift = inconsistency(rollout.features, encoded, batch.mask)
            loss = torch.add(loss, drift, alpha=self.consistency)
        return loss

    def knowable(self, batch: Batch) -> Tensor:
        """The targets, without those that come before a baseline has any value of their element."""
        if self.baseline is None or batch.shown is None or not batch.history[:, 0].isnan().any():
            return batch.targets
        before = self.observations.present(batch.history).any(1, keepdim=True)
        seen = torch.cat([before, self.observations.present(batch.targets) & batch.shown], 1)
        return batch.targets.where((seen[:, :-1].cumsum(1) > 0).view_as(batch.targets), torch.nan)

    def _landmarks(self, batch: Batch) -> tuple[Belief, Tensor]:
        """The belief after a batch's histories, and the features of all its `landmarks`.

        They are encoded together, so the backend's operators are built once.
        """
        belief = self.start(*landmarks(batch))
        state, features = self._read(belief)
        if self.mode == "latent":
            belief = replace(belief, state=state, settled=True)
        return self.select(belief, torch.arange(len(batch.mask), device=features.device)), features

    def _read(self, belief: Belief) -> tuple[Any, Tensor]:
        """The `state` of a belief and its features, in one compiled step where that can be."""
        backend = self.backend
        flat = backend.flatten_state(belief.state)
        if flat is None or not (traceable(backend) and traceable(self.encoder)):
            state = self.state(belief)
            return state, self.features(state)

        def turn(carry: Sequence[Any], given: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
            prior = backend.unflatten_state(belief.state, carry[0])
            state = self.state(replace(belief, state=prior, recent=given[0]))
            return [backend.flatten_state(state)], [self.features(state)]

        (flat,), (features,) = scan(turn, [flat], [belief.recent[:, None]])
        return backend.unflatten_state(belief.state, flat), features.squeeze(1)


class Stepless(WorldModel):
    """The control without the backend's step.

    Its encoder sees the coming action, so networks do all the work.
    """

    def state(self, belief: Belief) -> Any:
        idle = belief.recent.new_zeros(len(belief.recent), self.actions.size)
        return self.advance(belief.state, belief.recent, idle, belief.lattice)

    def settle(self, belief: Belief) -> Belief:
        """Nothing can be encoded before the action is known."""
        return belief

    def advance(self, state: Any, recent: Tensor, action: Tensor, lattice: torch.Size) -> Any:
        return self.encoder.absorb(self.backend, state, recent, lattice, action)

    def last_step(self, belief: Belief, actions: Tensor) -> tuple[Any, Tensor, Tensor]:
        raise QSWMError("A stepless model's networks forecast, so it has no circuit for that.")
