"""A scan's limits hide no leak, and cost a healthy job no larger scan."""

import pytest

from programs.safety import partial_scans

pytestmark = pytest.mark.whole_heap


@pytest.mark.parametrize(
    ("program", "holder"),
    [
        (partial_scans.a_graph_beside_many_views, "total.grad_fn"),
        (partial_scans.a_loop_with_no_model_after_one_that_builds, "frames[*]"),
        (partial_scans.in_every_sixteenth_item, "log[*]['preds']"),
        (partial_scans.in_a_few_of_many_records, "records[*]['prediction']"),
    ],
)
def test_the_holder_is_found(launch, program, holder):
    assert launch(program).stdout == f"problem {holder}\n"


def test_touching_allocated_pages_is_no_growth(launch):
    assert launch(partial_scans.a_fixed_buffer_that_fills).stdout == "False\nhealthy\n"
