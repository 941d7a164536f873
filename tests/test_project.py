import io
import zipfile

import pytest

from nighttrain.errors import InputError
from nighttrain.project import check_project, require_packages


def test_code_is_shipped_and_secrets_data_and_environments_are_not(tmp_path):
    names = ["mine.py", "lib/util.py", "labels.json", ".env", ".git/config", "env/pyvenv.cfg", "a.JPG", "store/x.json"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def build(): pass")
    for name in ("secrets.env", "nighttrain.yaml"):
        (tmp_path / name).write_text("secret")
    project = check_project(
        {"train.model": "mine:build"}, [tmp_path], [str(tmp_path / "store"), str(tmp_path / "nighttrain.yaml")]
    )
    shipped = zipfile.ZipFile(io.BytesIO(project.archive)).namelist()
    assert shipped == ["labels.json", "lib/util.py", "mine.py"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_installed", r"No module named 'not_installed' \(mine.py, line 1\)"),
        ("def built(): pass", "has no attribute 'build'"),
        ("build = 3", "not a function"),
        ("def build(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
    ],
)
def test_code_that_does_not_import_is_refused(tmp_path, code, cause):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=f"train.model: mine:build .*{cause}"):
        check_project({"train.model": "mine:build"}, [tmp_path], [])


@pytest.mark.parametrize(("package", "cause"), [("not-a-package", "not installed"), ("pytest<1", "is installed")])
def test_a_declared_package_that_the_nodes_would_lack_is_refused(tmp_path, package, cause):
    with pytest.raises(InputError, match=f"code.packages asks for {package}.*{cause}"):
        require_packages([package])
