"""The command that acts with a model."""

from pathlib import Path
from statistics import stdev
from typing import Annotated

from typer import Argument, Option

import qswm_hybrid
from qswm_hybrid.cli import options
from qswm_hybrid.cli.options import given
from qswm_hybrid.cli.sources import load_model, refuse_overwriting
from qswm_hybrid.cli.terminal import show_json, show_table, tell
from qswm_hybrid.support.errors import QSWMError


def plan(
    model: options.ModelFile,
    env: Annotated[
        str,
        Argument(
            metavar="ENV", help="A Gymnasium env, such as Pendulum-v1, or a world from qswm list."
        ),
    ],
    episodes: Annotated[int, Option(min=1, metavar="N", help="Episodes to play.")] = 10,
    horizon: Annotated[
        int | None, Option(metavar="N", help="Steps of a plan; by default up to 15.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="The search: exhaustive, cem or mppi.")
    ] = None,
    candidates: Annotated[
        int | None, Option(metavar="N", help="Plans tried in a round of search.")
    ] = None,
    iterations: Annotated[
        int | None, Option(metavar="N", help="Rounds of search for a decision.")
    ] = None,
    value: Annotated[bool, Option(help="Let the value head look past the horizon.")] = True,
    seed: Annotated[
        int, Option(min=0, metavar="N", help="Fixes the search, and the episodes trained on.")
    ] = 0,
    rounds: Annotated[
        int, Option(min=0, metavar="N", help="First play and train on, so many times over.")
    ] = 0,
    data: Annotated[
        str | None,
        Option(
            "--data",
            metavar="DATA",
            help="With --rounds, the earlier data; by default random steps in ENV.",
        ),
    ] = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help="With --rounds, the passes over the data in each.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="With --rounds, where the trained model goes.")
    ] = None,
    device: options.Device = "cpu",
    json: options.Json = False,
) -> None:
    """Plan with a saved model in the real env, beside a random policy."""
    from qswm_hybrid.envs.collect import collect
    from qswm_hybrid.envs.world import make_env
    from qswm_hybrid.planning import Planner, improve, play
    from qswm_hybrid.planning.inputs import require_no_known
    from qswm_hybrid.support.checkpoint import require_place

    if rounds and out is None:
        raise QSWMError("--rounds trains the model on, so give --out to save it to.")
    if not rounds and (unused := list(given(data=data, epochs=epochs, out=out))):
        raise QSWMError(f"--{unused[0]} applies only with --rounds.")
    fitted, world = load_model(model, device), make_env(env)
    require_no_known(fitted)
    search = given(method=method, candidates=candidates, iterations=iterations)
    planner = Planner(
        fitted, horizon, value=value, action_space=world.action_space, seed=seed, **search
    )
    if out is not None:
        refuse_overwriting(out := out.expanduser(), data)
        require_place(out)
        earlier = (
            collect(world, seed=seed) if data is None else qswm_hybrid.load_data(data, like=fitted)
        )
        training = given(rounds=rounds, episodes=max(episodes, 2), seed=seed, epochs=epochs)
        for index, played in enumerate(improve(planner, world, earlier, **training), 1):  # type: ignore[arg-type]
            fitted.save(out)
            tell(
                f"Round {index} of {rounds}: return {played.metrics['return']:.4g} while "
                f"exploring. Wrote {out}"
            )

    results = {
        "planner": play(planner, world, episodes=episodes),
        "random": play(None, world, episodes=episodes),
    }
    if json:
        own = results["planner"]
        show_json(own.metrics | {"returns": own.returns, "random": results["random"].metrics})
        return
    rows = []
    for name, played in results.items():
        cells = [f"{each:.4g}" for each in played.metrics.values()]
        spread = f" ± {stdev(played.returns) / episodes**0.5:.2g}" if episodes > 1 else ""
        rows.append((name, cells[0] + spread, *cells[1:]))
    title = f"{model.name} in {env}: mean ± standard error over {episodes} episode(s)"
    show_table(title, ["policy", *results["planner"].metrics], rows, numeric=True)
