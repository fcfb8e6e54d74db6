import pytest

from regression.check_log import CheckLog
from regression.loss_curves import SCHEDULES, check_loss_curve


def collect_failures(name, schedule):
    log = CheckLog()
    check_loss_curve(name, schedule, log)
    return log.failures


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_current_code_matches_the_stored_curve(name):
    assert collect_failures(name, SCHEDULES[name]) == []


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        *((name, "learning_rate") for name in SCHEDULES),
        *((name, "label_smoothing") for name in SCHEDULES if SCHEDULES[name].label_smoothing),
    ],
)
@pytest.mark.parametrize("factor", [0.97, 1.03])
def test_a_three_percent_change_of_a_setting_fails(name, setting, factor):
    schedule = SCHEDULES[name]
    changed = schedule.model_copy(update={setting: factor * getattr(schedule, setting)})
    (failure,) = collect_failures(name, changed)
    assert failure.startswith(f"loss curve {name}, step ")
