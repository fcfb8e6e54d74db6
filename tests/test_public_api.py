import ast
import inspect
import subprocess
import sys
from importlib import import_module, metadata

import pytest

import cc12m


def test_importing_the_package_loads_no_submodule_or_third_party_library():
    code = """
import sys
preloaded = set(sys.modules)
import cc12m
loaded = set(sys.modules) - preloaded
print([name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['cc12m']\n"


def test_type_checkers_see_the_objects_that_are_exported_at_run_time():
    statically_imported = {
        alias.name: getattr(import_module(node.module), alias.name)
        for node in ast.walk(ast.parse(inspect.getsource(cc12m)))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cc12m")
        for alias in node.names
    }
    exported = {name: getattr(cc12m, name) for name in cc12m.__all__ if name != "__version__"}
    assert exported == statically_imported
    assert set(cc12m.__all__) <= set(dir(cc12m))


def test_the_version_is_that_of_the_installed_distribution():
    assert cc12m.__version__ == metadata.version("cc12m")


def test_an_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Scorrer'"):
        _ = cc12m.Scorrer
