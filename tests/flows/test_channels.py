"""Prefect's real blocks, whose requests all go to one server on loopback. It keeps incidents as the services do."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote_plus, urlsplit

import pytest
import requests
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP
from prefect.blocks import notifications as blocks

from nighttrain.configs.model import RunSettings
from nighttrain.record import Failure
from nighttrain.results.alerts.open_alerts import accept
from nighttrain.results.end_markers import follows_a_failure, mark_ended
from nighttrain.results.history import History
from nighttrain.results.notice import notice_of
from nighttrain.results.settings import NotifySettings
from nighttrain.storage import Location
from nighttrain.tasks import channels, closing
from nighttrain.tasks.notifications import Outbox
from tests.results.test_notice import LINKS, MENTIONS, failed
from tests.support.records import SLOW_DECODING, a_history, a_record, judged

PAGERS = {
    "pager-duty-webhook/on-call": lambda: blocks.PagerDutyWebHook(integration_key="routing", api_key="secret"),
    "opsgenie-webhook/on-call": lambda: blocks.OpsgenieWebhook(apikey="secret", target_team=["ml"]),
}
TEAMS = "https://a.logic.azure.com:443/workflows/b/triggers/manual/paths/invoke?api-version=2016-06-01&sig=c"
CHATS = {
    "slack-webhook/apprise": lambda _: blocks.SlackWebhook(url="slack://T1/B1/C1"),
    "slack-webhook/native": lambda url: blocks.SlackWebhook(url=f"{url}/services/T1/B1/C1"),
    "ms-teams-webhook/a": lambda _: blocks.MicrosoftTeamsWebhook(url=TEAMS),
    "discord-webhook/a": lambda _: blocks.DiscordWebhook(webhook_id="1" * 18, webhook_token="t" * 64),
    "mattermost-webhook/a": lambda _: blocks.MattermostWebhook(hostname="127.0.0.1", token="t" * 26),
    "sendgrid-email/a": lambda _: blocks.SendgridEmail(
        api_key="key", sender_email="a@example.org", to_emails=["b@example.org"]
    ),
    "twilio-sms/a": lambda _: blocks.TwilioSMS(
        account_sid="AC" + "a" * 32,
        auth_token="b" * 32,
        from_phone_number="12025550100",
        to_phone_numbers=["12025550101"],
    ),
    "custom-webhook/a": lambda url: blocks.CustomWebhookNotificationBlock(
        name="a", url=url, json_data={"a": "{{body}}"}
    ),
}


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if not server.is_down:
            server.bodies.append(body if body.startswith("{") else unquote_plus(body))
            self.keep_incidents(body)
        self.send_response(403 if server.is_down else 200)
        self.end_headers()
        self.wfile.write(b"ok" if "/services/" in self.path else b'{"requestId": "1"}')

    def keep_incidents(self, body):
        incidents, unkeyed = self.server.incidents, len(self.server.bodies)
        if self.path == "/v2/enqueue" and (event := json.loads(body))["routing_key"] == "routing":
            if event["event_action"] == "trigger":
                incidents.setdefault(event.get("dedup_key", unkeyed), event["payload"]["summary"])
            else:
                incidents.pop(event["dedup_key"], None)
        elif self.headers["Authorization"] == "GenieKey secret":
            if self.path == "/v2/alerts":
                incidents.setdefault(json.loads(body).get("alias", unkeyed), json.loads(body)["message"])
            elif self.path.endswith("/close?identifierType=alias"):
                incidents.pop(self.path.split("/")[3], None)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.bodies, server.incidents, server.is_down = [], {}, False
        send = requests.Session.send

        def to_loopback(session, request, **options):
            request.url = url + urlsplit(request.url).path
            return send(session, request, **options | {"proxies": {}})

        monkeypatch.setattr(requests.Session, "send", to_loopback)
        monkeypatch.setitem(OPSGENIE_API_LOOKUP, "us", f"{url}/v2/alerts")
        load = SimpleNamespace(load=lambda name: PAGERS[name]() if name in PAGERS else CHATS[name](url))
        monkeypatch.setattr(channels, "Block", load)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def storage(tmp_path):
    return Location(uri=str(tmp_path / "storage"))


@pytest.fixture(params=PAGERS)
def night(request, service, storage, monkeypatch):
    """Ends a run as the flow does, and returns the summaries of the incidents that are then open."""
    numbers, settings = iter(range(20, 99)), RunSettings(notify={"blocks": [request.param]})

    def end(*, fails=False, emulated=True, is_whole=True, troubles=(), times=None, **alerts):
        record = a_record(next(numbers), stages=["ingest"], times=times)
        record.emulated = emulated
        if fails:
            record.status, record.failure = "failed", Failure(kind="infrastructure", message="the head is gone")
        judged(record, storage, **alerts)
        run = SimpleNamespace(record=record, storage=storage, settings=settings, troubles=troubles, report_url=None)
        run.follows_a_failure = follows_a_failure(record, storage)
        mark_ended(record, storage, record.status if is_whole else "partial")
        monkeypatch.setattr(closing, "is_whole", lambda *_: is_whole)
        assert bool(closing.queue_notice(run).deliver()) == service.is_down
        return list(service.incidents.values())

    return end


@pytest.mark.parametrize("name", CHATS)
def test_every_block_carries_the_notice_and_mentions_nobody(service, storage, name):
    outbox = Outbox(storage, "nightly/full", NotifySettings(blocks=[name]))
    outbox.put(notice_of(failed(Failure(kind="user code", message=f"<b>no layer</b> {MENTIONS}")), False, LINKS))
    assert outbox.deliver() == []
    [body] = service.bodies
    for part in ("nightly/full failed in lm", "no layer", "--rerun", *LINKS.values()):
        assert part in body
    assert [mark for mark in ("<!", "<@", "<at>", "<b>", "@everyone", "<https://example.net") if mark in body] == []
    assert ("rich_text" in body) == (name == "slack-webhook/native")


def test_failures_share_one_incident_and_the_recovery_resolves_it(night, service):
    assert night() == service.bodies == []
    assert night(fails=True, emulated=False) == ["nightly/full failed: the head is gone"]
    assert len(night(fails=True, emulated=False)) == 1
    assert len(night(emulated=True)) == len(night(emulated=False, is_whole=False)) == 1
    assert night(emulated=False) == night(emulated=False) == []
    assert len(service.bodies) == 3


def test_a_regression_has_an_incident_of_its_own_until_it_recovers(night, storage):
    a_history(storage, 20, stages=["ingest"])
    [regression] = night(times=SLOW_DECODING)
    assert "ingest.rows_per_s fell" in regression
    assert len(night(times=SLOW_DECODING, fails=True)) == 2
    assert night(times=SLOW_DECODING) == [regression]
    assert night() == []


def test_accepting_an_alert_or_removing_a_limit_resolves_its_incident(night, storage):
    a_history(storage, 20, stages=["ingest"])
    assert len(night(times=SLOW_DECODING, limits=[{"metric": "ingest.rows_per_s", "min": 900}])) == 2
    [regression] = night(times=SLOW_DECODING)
    assert "Regression" in regression
    accept([History(storage)], [])
    assert night(times=SLOW_DECODING) == []


def test_good_news_pages_nobody(night, service, storage):
    a_history(storage, 20, stages=["ingest"])
    for _ in range(3):
        night(times={"ingest.rows_per_s*": 2})
    history = History(storage)
    assert any(one.verdict.news for one in history.records(history.runs()[:3]))
    assert service.bodies == []


def test_a_cluster_that_could_not_be_removed_is_an_incident_until_it_is_gone(night):
    assert night(troubles=["cluster 7 is still up"]) == ["nightly/full: cluster 7 is still up"]
    assert night() == []


def test_an_outage_of_the_service_leaves_no_incident_open(night, service):
    night(fails=True)
    service.is_down = True
    night(fails=True)
    assert len(night()) == 1
    service.is_down = False
    assert night() == []
    assert len(service.bodies) == 2  # the second trigger was out of date


@pytest.mark.parametrize("channel", PAGERS)
def test_notices_that_an_earlier_release_left_are_sent_unless_they_are_recoveries(service, storage, channel):
    for number, event in enumerate(["failed", "recovered"]):
        notice = {"event": event, "subject": event, "text": "a", "run_id": "r", "deployment": "d", "status": "failed"}
        old = json.dumps({"version": 1, "channel": channel, "notice": notice})
        (storage / "outbox" / "d" / f"{number}.json").write_bytes(old.encode())
    assert Outbox(storage, "d", NotifySettings(blocks=[channel])).deliver() == []
    assert (list(service.incidents.values()), storage.files()) == (["failed"], [])
