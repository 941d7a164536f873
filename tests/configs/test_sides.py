"""What each side of a comparison is made of."""

import zipfile
from io import BytesIO

import pytest

from nighttrain.cluster.requirements import other_runtime, pinned_requirements
from nighttrain.configs.loader import Request
from nighttrain.configs.sides import Variant, planning
from nighttrain.errors import InputError
from nighttrain.storage import Location
from tests.support.commands import nighttrain
from tests.support.data import write_folders
from tests.support.repository import a_repository, commit_files, contents, git

JOB = "stages: [work]\njobs: {work: {run: python work.py%s}}\n"


def shipped(side):
    with zipfile.ZipFile(BytesIO(side.plan.project.archive)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@pytest.fixture
def repository(tmp_path):
    folder = a_repository(tmp_path / "my repository")
    commit_files(folder, {"work.py": "old", "nighttrain.yaml": JOB % " --old" + "cluster: {provider: aws}\n"})
    git(folder, "tag", "old")
    commit_files(folder, {"work.py": "new", "nighttrain.yaml": JOB % ""})
    return folder


def test_a_commit_brings_its_code_and_its_work_but_not_its_cluster(repository, monkeypatch):
    (repository / "work.py").write_text("edited")
    before = contents(repository)
    monkeypatch.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))  # as in a hook
    monkeypatch.setenv("GIT_DIR", str(repository / ".git"))
    with planning(Request("nightly", repository), Variant("old"), Variant()) as plan:
        a, b = plan.sides
        assert (shipped(a), shipped(b)) == ({"work.py": "old"}, {"work.py": "edited"})
        assert [side.plan.settings.jobs["work"].run for side in plan.sides] == [
            "python work.py --old",
            "python work.py",
        ]
        assert (a.plan.settings.cluster.provider, plan.result.same_cluster) == ("local", True)
        assert (a.facts.commit.endswith("-dirty"), b.facts.commit.endswith("-dirty")) == (False, True)
    assert contents(repository) == before
    assert not a.request.checkout.folder.exists()


def test_what_git_does_not_track_comes_from_the_working_tree(tmp_path):
    project = a_repository(tmp_path) / "ml"
    commit_files(tmp_path, {"ml/model.py": "old"})
    write_folders(Location(uri=str(project / "photos")), train=8, val=4)
    (project / "work.py").write_text("written today")
    settings = "stages: [ingest, work]\njobs: {work: {run: python work.py}}\ndata: {path: photos}\n"
    (project / "nighttrain.yaml").write_text(settings + "code: {include: [work.py]}\nnotify: {webhook: $UNSET}\n")
    with planning(Request("nightly", project), Variant("HEAD"), Variant()) as plan:
        assert shipped(plan.sides[0]) == {"model.py": "old", "work.py": "written today"}
        assert plan.sides[0].plan.catalog.path == str(project / "photos")


def test_a_submodule_and_a_shallow_clone(repository, tmp_path):
    library = a_repository(tmp_path / "library")
    commit_files(library, {"lib.py": "first"})
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    first = commit_files(repository, {})
    commit_files(repository / "lib", {"lib.py": "second"})
    commit_files(repository, {})
    with planning(Request("nightly", repository), Variant(first), Variant("HEAD")) as plan:
        assert [shipped(side)["lib/lib.py"] for side in plan.sides] == ["first", "second"]

    shallow = tmp_path / "shallow"
    git(tmp_path, "clone", "--depth=1", "--no-tags", repository.as_uri(), "shallow")
    with pytest.raises(InputError, match=r"side A: .* has no commit old\. In a shallow clone, fetch"):
        planning(Request("nightly", shallow), Variant("old"), Variant()).__enter__()
    git(shallow, "fetch", "--depth=1", "origin", "old")
    with planning(Request("nightly", shallow), Variant("FETCH_HEAD"), Variant()) as plan:
        assert shipped(plan.sides[0])["work.py"] == "old"


def test_a_commit_that_the_check_refuses_fails_and_a_mistyped_command_is_refused(repository):
    (repository / "work.py").unlink()
    with planning(Request("nightly", repository), Variant("HEAD"), Variant()) as plan:
        assert (plan.sides, plan.result.verdict, "work.py" in plan.result.failure.message) == ([], "failed", True)
    for variant, message in [
        (Variant("HEAD", {"train.epohcs": 1}), "side B: .*Did you mean train.epochs"),
        (Variant("HEAD", {"ab.margin": 0.1}), "it is for both"),
        (Variant("HEAD", {}, ["not a requirement"]), "not a pip requirement"),
        (Variant("HEAD", {}, ["python>3"]), "name a minor version"),
        (Variant("--output=x"), "has no commit"),
    ]:
        with pytest.raises(InputError, match=message):
            planning(Request("nightly", repository), Variant("HEAD"), variant).__enter__()


def test_other_nodes_need_a_cluster_of_their_own_and_no_trial_is_tracked(tmp_path):
    request = Request("ingest/fixed", tmp_path, overrides={"tracking.wandb": "online", "data.generated_rows": 8})
    for overrides, is_shared in [({"ingest.loader": "reference"}, True), ({"cluster.rehearsal_data_nodes": 1}, False)]:
        with planning(request, Variant(), Variant(None, overrides)) as plan:
            assert plan.result.same_cluster == is_shared
            assert not any(side.plan.settings.tracking.trackers for side in plan.sides)


def test_another_ray_python_or_torch_takes_the_place_of_this_machines():
    assert other_runtime(["timm", "ray>=2", "torch==1"]) == []
    assert other_runtime(["ray==2.0.0", "python==3.99"]) == ["ray==2.0.0", "python==3.99"]
    pinned = {one.partition("==")[0] for one in pinned_requirements(["torch==1", "pillow", "python==3.99"])}
    assert ({"torchvision", "python"} & pinned, {"pillow", "numpy"} <= pinned) == (set(), True)


@pytest.mark.parametrize("mistake", [["--b-set", "train.epohcs=1"], ["--no-such-option"], ["--junit", "work.py/a"]])
def test_a_mistake_stops_a_bisection_and_does_not_pass_for_a_bad_commit(repository, mistake):
    assert nighttrain("ab", "nightly", *mistake, cwd=repository).returncode == 2
    git(repository, "bisect", "start")
    done = nighttrain("ab", "nightly", *mistake, cwd=repository)
    assert (done.returncode, "Traceback" in done.stderr) == (128, False)


@pytest.mark.parametrize("verb", ["run", "ab"])
def test_a_refusal_replaces_the_files_of_an_earlier_green_run(tmp_path, verb):
    (tmp_path / "out.md").write_text("It passed")
    done = nighttrain(verb, "ab/compare", "--junit", "new/out.xml", "--summary", "out.md", cwd=tmp_path)
    assert (done.returncode, "nighttrain ab nightly" in done.stderr) == (2, True)
    assert 'errors="1"' in (tmp_path / "new/out.xml").read_text()
    assert "has no result" in (tmp_path / "out.md").read_text()
