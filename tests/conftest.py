"""`-m core` chooses a short set of tests that passes through every main path."""

import sys

import pytest

CORE = (
    *("test_extras.py", "test_stored_formats.py", "test_losses.py", "test_replay.py"),
    *("test_policy.py", "test_workflow.py", "test_rules.py", "test_csv.py"),
    *("test_the_main_job_solves_cartpole", "test_the_first_call_is_checked_and_leaves_no_trace"),
    *("test_all_the_seams_resume_exactly", "test_workers_give_the_same_results"),
    *(
        "test_report_intervals.py",
        "test_guards.py",
        "test_an_edit_gives_what_plain_pytorch_gives[flag]",
    ),
)


def pytest_addoption(parser):
    parser.addoption("--device", help="for the runs that name none, such as cuda")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {item.path.name, item.name, item.originalname}.intersection(CORE):
            item.add_marker("core")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On the newest Python, some optional packages cannot be installed."""
    try:
        return (yield)
    except Exception as error:
        if "which has no build for Python" in str(error) and sys.version_info >= (3, 15):
            pytest.skip("needs a package with no build for this Python")
        raise
