import warnings

import pytest


@pytest.fixture(autouse=True)
def warnings_are_read_from_the_report():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield
