"""The names of the scores and costs in a result, with the digits that each is shown to."""

import re

from qswm_hybrid.evaluation.ages import BANDS

FAILED = "failed"
GOAL = "goal_accuracy"
TICK_SCORES = dict.fromkeys(BANDS, ".3f")
ASKED = "asked"  # is 1 at each horizon asked for, so that results.csv says what to judge
PERSISTENCE = "persistence"  # the correlation between errors that are a stretch apart
COUNT_SCORES = {"deviance": ",.1f", "deviance_per_circuit": ",.3f", "circuits": ",.0f"}
RECORD_SCORES = {"chi_square": ",.3f", "rows": ",.0f"}
PLAN_SCORES = ("return", "success_rate", "final_fidelity")
QUANTUM_SCORES = {
    "fidelity": ".4f",
    "trace_distance": "#.3g",
    "expectation_error": "#.3g",
    "divergence": "#.3g",
}
COSTS = {
    "parameters": ",.0f",
    "fit_seconds": ".1f",
    "search_seconds": ".1f",
    "learning_rate": ".2g",
    "qubits": ".0f",
    "depth": ",.0f",
    "two_qubit_gates": ",.0f",
    "forecast_depth": ",.0f",
    "forecast_two_qubit_gates": ",.0f",
}


def metric_and_horizon(name: str) -> tuple[str, int | str | None]:
    """The two parts of a name such as "rmse@10". A cost has no horizon, and a bare score is one
    step ahead.
    """
    if name in (
        *COUNT_SCORES,
        *RECORD_SCORES,
        *TICK_SCORES,
        *COSTS,
        FAILED,
        GOAL,
    ) or name.startswith("probe_"):
        return name, None
    metric, _, horizon = (
        name.rpartition("@") if re.search(r"@(\d+|free)$", name) else (name, "", "1")
    )
    return metric, horizon if horizon == "free" else int(horizon)
