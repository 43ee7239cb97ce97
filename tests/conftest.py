import importlib.util

import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

collect_ignore = [] if importlib.util.find_spec("torch") else ["torch"]
# `make validate` runs these. Without them `make test` stays under ten minutes on two cores.
LONG = (
    "test_matches_the_diffusion_of_a_nonlinear_network[2-200",
    "test_matches_the_diffusion_of_a_nonlinear_network[3",
    "test_verdicts[graph-process]",
    "test_verdicts[phases-cold]",
    "test_the_cold_verdicts_count_the_cells_that_are_drawn",
    "test_verdicts[phases-warm]",
    "test_verdicts[effective-depth]",
    "test_verdicts[linearity]",
    "test_verdicts[data-dependent-kernel]",
    "test_matches_real_networks[mpg-relu-d3-w256-p300]",
    "test_matches_the_reference[mpg-relu-d3-w256-p300]",
    "test_the_evidence_and_its_gradients_match_the_checked_interface[<lambda>]",
    "test_the_algorithm_leaves_its_mark_as_in_real_networks",
    "test_stopping_early_agrees_with_real_networks[mean",
    "test_theory_follows_real_networks_that_are_stopped_on_the_way",
    "test_reference_ensembles[erf-depth2-width64-wine8-two-outputs]",
    "test_reference_ensembles[gelu-depth3-width128-diabetes6]",
    "test_agrees_with_the_reference_and_with_its_real_networks[gelu",
    "test_reordering_and_rotating_change_nothing_beyond_the_standard_error[trained]",
    "test_equals_autodiff_with_unequal_widths_and_two_outputs[0.1]",
    "test_random_architectures_match_the_whole_covariance[1]",
    "test_guided_steps_converge_to_the_simulators_flow[algorithm1",
    "test_the_demo_predicts_and_shows_what_width_changes",  # `make compat` runs it too
    "test_guided_networks_are_checked_where_there_is_no_theory",
    "test_corrections_vanish_as_one_over_the_width[trained]",
    "test_real_networks_judge_yours_where_theory_cannot",
    "test_the_error_for_our_networks_falls_as_the_square_of_the_width",
    "test_matches_real_networks[mpg-gelu",
    "test_a_narrow_network_gains_on_the_infinite_width_choice_smoothly",
    "test_the_generalization_error_is_that_of_real_networks",
    "test_any_network_has_a_curve",
    "test_theory_is_not_trusted_where_infinite_width_is_closer",
    "test_the_default_resolves_its_correction",
    "test_reference_posteriors[diabetes",
    "test_standard_errors_are_the_spread_over_seeds",
    "test_real_networks_report_why_theory_failed",
    "test_the_family_that_made_the_data_wins",
)


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="redraw the statistical tests' samples")


@pytest.fixture(scope="session")
def seed(request):
    """The seed of whatever a test samples. `seed + 1` and so on, below 1000, are its too."""
    return 1000 * request.config.getoption("seed")


def pytest_itemcollected(item):
    if "seed" in item.fixturenames:
        item.add_marker("statistical")
    if item.name.startswith(LONG):
        item.add_marker("long")


def pytest_configure(config):
    # Test workers, and later runs, share what any of them has compiled.
    jax.config.update("jax_compilation_cache_dir", str(config.rootpath / ".jax_cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
