"""Apache Qpid JMS, and the Java sources in jms/ that use it. As a program, it prints their class path."""

from pathlib import Path

import pytest
from java import Java, class_path

SOURCES = Path(__file__).parent / "jms"


@pytest.fixture(scope="session")
def jms():
    return Java(class_path(SOURCES))


if __name__ == "__main__":
    print(class_path(SOURCES))
