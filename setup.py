"""The packages, which include the examples. The other metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

folders = find_namespace_packages("examples", exclude=["*__pycache__*"])
setup(
    packages=[*find_packages(include=["mylib*"]), *(f"mylib.examples.{one}" for one in folders)],
    package_dir={"mylib": "mylib", "mylib.examples": "examples"},
)
