"""Builders that the tests of the C library share, so that the kernels are compiled once."""

import pytest

from c_host import SANITIZED, Builder


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("sanitized"), SANITIZED)


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("plain"))
