from datetime import UTC, datetime

import pytest

from nighttrain.errors import InputError
from nighttrain.record import RunRecord
from nighttrain.results.notice import notice_of
from nighttrain.results.settings import NotifySettings
from nighttrain.storage import Location
from nighttrain.tasks import channels, notifications


def record(status, **more):
    return RunRecord(
        command="nighttrain run nightly",
        run_id="0123456789",
        name="nightly/full",
        status=status,
        emulated=False,
        started_at=datetime.now(UTC),
        **more,
    )


def notice(run_id="0123456789"):
    return notice_of(record("failed").model_copy(update={"run_id": run_id}), False, {})


def tell(storage, settings, *notices):
    outbox = notifications.Outbox(storage, "nightly/full", settings)
    for one in notices:
        outbox.put(one)
    return outbox.deliver()


def test_a_webhook_is_tried_again_and_its_url_is_never_shown(inbox, place, monkeypatch):
    monkeypatch.setenv("HOOK", f"{inbox.url}/secret")
    settings = NotifySettings(webhook="$HOOK", ping=f"{inbox.url}/ping")
    inbox.statuses += [503]
    assert tell(place, settings, notice()) + channels.ping(settings) == []
    assert [path for path, _ in inbox.received] == ["/secret", "/ping"]
    inbox.statuses += [404]
    assert tell(place, settings, notice()) == [
        "notify.webhook answered with HTTP status 404. The next run sends the notification again."
    ]
    assert not any(b"secret" in file.read_bytes() for file in place.files())
    assert "127.0.0.1" not in settings.model_dump_json()
    with pytest.raises(InputError, match="UNSET, which holds no URL"):
        NotifySettings(webhook="$UNSET").url("webhook")


@pytest.mark.parametrize("is_storage_down", [False, True])
def test_an_undelivered_notice_goes_out_with_a_later_run_in_order_and_once(inbox, tmp_path, is_storage_down):
    storage, settings = Location(uri=str(tmp_path / "storage")), NotifySettings(webhook=inbox.url)
    if is_storage_down:
        (tmp_path / "storage").write_text("a file, where nothing can be written")
    inbox.statuses += [403]
    assert tell(storage, settings, notice("monday"))
    assert tell(storage, NotifySettings()) == []  # a run without the webhook leaves it waiting
    assert tell(storage, settings, notice("tuesday")) + tell(storage, settings) == []
    assert [told["run_id"] for _, told in inbox.received] == ["monday", "tuesday"]


def test_an_old_notice_that_is_refused_does_not_hold_back_tonights(inbox, place):
    settings = NotifySettings(webhook=inbox.url)
    inbox.statuses += [403, 403]
    assert tell(place, settings, notice("monday"))
    assert tell(place, settings, notice("tuesday"))
    assert [told["run_id"] for _, told in inbox.received] == ["tuesday"]


def test_the_webhook_gets_the_plain_fields_with_slacks_blocks_or_without_them_if_it_refuses_those(inbox, tmp_path):
    storage, settings = Location(uri=str(tmp_path)), NotifySettings(webhook=inbox.url)
    inbox.statuses += [200, 400]
    assert tell(storage, settings, notice(), notice()) == []
    [(_, full), (_, plain)] = inbox.received
    assert plain.keys() == {"event", "subject", "text", "run_id", "deployment", "status"}
    assert full.keys() - plain.keys() == {"links", "blocks"}
    assert full["blocks"][0]["text"]["text"] == plain["text"].splitlines()[0] == "nightly/full failed"
