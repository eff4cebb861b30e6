"""Random programs give the same results in every mode, and would not if the compiler were wrong.

TENSORGRAPH_PROGRAMS=start:stop picks other seeds. For many of them, run differential.py.
"""

import os

import pytest
import reach
from differential import parse_seeds, reports
from miscompiles import MISCOMPILES
from random_steps import KINDS

SEEDS = parse_seeds(os.environ.get("TENSORGRAPH_PROGRAMS", f"0:{len(KINDS)}"))
ROUNDS = 100  # Of the seeds that start with a kind of step, in which a planted fault must be found.


def test_modes_agree_on_programs_that_reach_every_primitive_and_rule():
    found = list(reports(SEEDS))
    problems = [f"seed {report.seed}: {report.problem}" for report in found if report.problem]
    assert not problems, "\n\n".join(problems)
    if len(SEEDS) >= len(KINDS):
        missed = reach.everything().difference(*[report.reached for report in found])
        assert not missed, "random_steps.py needs a step for each of these"


@pytest.mark.parametrize("name", MISCOMPILES)
def test_a_planted_miscompile_is_caught(name):
    plant, first_steps, symptom = MISCOMPILES[name]
    seeds = [seed for seed in range(ROUNDS * len(KINDS)) if KINDS[seed % len(KINDS)].name in first_steps]
    problems = []
    for report in reports(seeds, prepare=plant, share_optimised=0):
        if report.problem and report.problem.startswith(symptom):
            break
        problems += filter(None, [report.problem])
    else:
        pytest.fail("\n".join(["It was not caught.", *problems[:1]]))
    assert [sound.problem for sound in reports([report.seed], share_optimised=0)] == [None]
