"""What users of Hydra and Lightning type from habit."""

import time

import pytest

from experiments import UserError
from experiments.config.plan import make_plan
from tests.support import GRU


def planned(line):
    plan = make_plan([*GRU.split(), *line.split()])
    return plan.options, [(run.cell.key, run.epochs) for run in plan.runs]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("trainer.max_epochs=3,4", "epochs=3,4"),
        ("+trainer.devices=2 trainer.num_nodes=3 trainer.accelerator=cpu", "devices=2 nodes=3 accelerator=cpu"),
        ("trainer.precision=16,32,bf16-mixed", "precision=16-mixed,32-true,bf16-mixed"),
        ("hydra.run.dir=/tmp/a", "out=/tmp/a"),
        ("hydra.sweep.dir=/tmp/${now:%Y}", f"out=/tmp/{time.strftime('%Y')}"),
        ("hydra/launcher=basic", ""),
        (
            "hydra/launcher=submitit_slurm hydra.launcher.timeout_min=30 hydra.launcher.mem_gb=4 "
            "hydra.launcher.partition=gpu hydra.launcher.array_parallelism=2 hydra.launcher.constraint=ib "
            "+hydra.launcher.additional_parameters.nice=5",
            "launcher=slurm launcher.time=30 launcher.memory=4G launcher.partition=gpu launcher.max_parallel=2 "
            "launcher.options.constraint=ib launcher.options.nice=5",
        ),
    ],
)
def test_a_habit_means_our_setting(theirs, ours):
    assert planned(theirs) == planned(ours)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("trainer.gradient_clip_val=1", "Ours is protocol.clip"),
        ("+trainer.val_check_interval=10", "Ours is evaluate_every"),
        ("hydra/launcher=joblib", "workers"),
        ("hydra/sweeper=optuna", "decoylab tune"),
        ("trainer.max_epochs=3 epochs=4", "both set epochs"),
    ],
)
def test_any_other_is_refused_with_the_name_of_ours(line, expected):
    with pytest.raises(UserError, match=expected):
        planned(line)
