import re
from pathlib import Path

import nighttrain
from nighttrain.cluster.providers import PROVIDERS

SOURCE = Path(nighttrain.__file__).parent


def test_nothing_outside_the_providers_imports_one():
    one_of_them = re.compile(rf"providers(\.| import )({'|'.join(PROVIDERS)})\b")
    files = [file for package in SOURCE.iterdir() for file in package.rglob("*.py")]
    naming = {file for file in files if one_of_them.search(file.read_text())}
    assert SOURCE / "configs/model.py" in files
    assert {file for file in naming if not file.is_relative_to(SOURCE / "cluster/providers")} == set()
