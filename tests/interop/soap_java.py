"""Apache CXF and WSS4J, and the Java sources in cxf/ that use them."""

from pathlib import Path

import pytest
from java import Java, class_path


@pytest.fixture(scope="session")
def cxf():
    return Java(class_path(Path(__file__).parent / "cxf"))
