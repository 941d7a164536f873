import pytest

from nighttrain.common.verdict import Alert, Difference, Verdict
from nighttrain.results.commits import MOST_COMMITS, add_commits, repository_url
from tests.support.records import FIRST_NIGHT
from tests.support.repository import a_repository, commit, git

SITE = "https://git.example.org/team/nightly"


def commits_between(folder, before, after):
    differences = [Difference(what="git commit", before=before, after=after)]
    alert = Alert(
        id="a", kind="regression", title="", first_bad_at=FIRST_NIGHT, raised_at=FIRST_NIGHT, differences=differences
    )
    add_commits(Verdict(alerts=[alert]), folder)
    return alert.commits


def test_the_commits_after_the_good_run_and_up_to_the_bad_one_are_listed_and_linked(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "canary-1234")
    good = commit(a_repository(tmp_path), "older", "good")
    bad = commit(tmp_path, "", "first\n\nIts body.", "use canary-1234")
    commit(tmp_path, "later")
    found = commits_between(tmp_path, good, f"{bad}-dirty")
    assert [one.subject for one in found.newest] == ["use ***", "first", "(no subject)"]
    assert found.newest[0].url.startswith(f"{SITE}/commit/{bad}")
    assert (found.url, str(found)) == (f"{SITE}/compare/{good}...{bad}", f"3 commits from {good[:7]} to {bad[:7]}")


def test_a_long_range_is_counted_and_commits_that_were_dropped_say_so(tmp_path):
    good = commit(a_repository(tmp_path, remote=None), "base", "the speed-up")
    git(tmp_path, "reset", "--hard", "HEAD~")
    [dropped] = commits_between(tmp_path, good, commit(tmp_path)).newest
    assert (str(dropped), dropped.url) == ("the speed-up (removed)", "")
    found = commits_between(tmp_path, commit(tmp_path), commit(tmp_path, *map(str, range(25))))
    assert (found.count, len(found.newest)) == (25, MOST_COMMITS)


def test_a_checkout_without_the_older_commit_still_links_the_range(tmp_path):
    bad = commit(a_repository(tmp_path), "only")
    found = commits_between(tmp_path, "0123456789ab", bad)
    assert (found.newest, found.url) == ([], f"{SITE}/compare/0123456789ab...{bad}")


@pytest.mark.parametrize("before", ["none", "--output=x", "0123456789ab-dirty"])
def test_only_two_different_commits_make_a_range(tmp_path, before):
    assert commits_between(tmp_path, before, "0123456789ab") is None


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@git.example.org:team/nightly.git", SITE),
        ("ssh://git@git.example.org:2222/team/nightly.git", SITE),
        ("https://me:p@ss@git.example.org/team/nightly.git/", SITE),
        ("https://a-token@git.example.org/team/nightly", SITE),
        ("http://forge:3000/a/b/c.git", "http://forge:3000/a/b/c"),
        ("https://git.example.org/team/nightly?token=abc", ""),
        ("work:team/nightly.git", ""),
        ("/srv/git/nightly.git", ""),
        ("javascript:alert(1)", ""),
        ("", ""),
    ],
)
def test_a_remote_becomes_a_web_address_without_its_login(remote, url):
    assert repository_url(remote) == url
