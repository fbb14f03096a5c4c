"""The HTTP API of a real node: who gets in, and what they may do."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest
from openapi_spec_validator import validate

from hotgraph.base.limits import FEED_EVENTS, PAGE_QUESTIONS
from hotgraph.web.api import COMMANDS
from hotgraph.web.routes import ROUTES
from tests.harness import PATIENCE, TestNode, until

PUBLIC = "https://box.example.net"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with TestNode(tmp_path_factory.mktemp("api") / "home") as node:
        node.init(f'[console]\nurl = "{PUBLIC}/"\n').up("--listen", "127.0.0.1:0")
        node.url = node.json("status")["url"]
        yield node


def client(node, scope=None):
    headers = (
        {"Authorization": f"Bearer {node.json('token', '--scope', scope)['token']}"}
        if scope
        else {}
    )
    return httpx.Client(base_url=node.url, headers=headers, trust_env=False, timeout=PATIENCE)


@pytest.fixture(scope="module")
def api(node):
    with client(node, "operator") as http:
        yield http


def log_in(node, http):
    code = node.json("console")["url"].partition("#login=")[2]
    return code, http.post("/login", json={"code": code}).json()["token"]


def test_no_route_answers_without_a_login(node):
    routes = [(method, re.sub("{.*}", "x", path)) for method, path, _ in ROUTES]
    routes += [("POST", f"/api/{name}") for name in COMMANDS]
    routes += [("GET", path) for path in ("/", "/console/app.js", "/console/../x", "/nothing")]
    with client(node) as http:
        for headers in ({}, {"Authorization": "Bearer hg_guess"}, {"Authorization": "Basic !"}):
            assert {http.request(*route, headers=headers).status_code for route in routes} == {401}
        assert node.name not in http.get("/").text.replace("paste it here", "")


@pytest.mark.parametrize("scope", ["models", "metrics", "webhook"])
def test_a_narrow_token_opens_no_command(node, scope):
    with client(node, scope) as http:
        assert http.post("/api/halt").status_code == 403
        assert http.post("/api/approve", json={"id": "X"}).status_code == 403
        assert {http.post(f"/api/{name}").status_code for name in COMMANDS} == {400, 403}
        assert http.get("/").status_code == 401


def test_a_link_logs_one_browser_in_and_its_cookie_opens_only_the_fixed_files(node):
    with client(node) as http:
        code, token = log_in(node, http)
        assert "used up" in http.post("/login", json={"code": code}).json()["error"]["message"]
        page = http.get("/")
        assert page.status_code == 200
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert http.post("/api/status").status_code == 401
        cookie = {"Authorization": f"Bearer {next(iter(http.cookies.values()))}"}
        assert http.post("/api/status", headers=cookie).status_code == 401
        assert http.post("/api/status", auth=("", token)).status_code == 401
        assert token not in node.home.tokens.read_text()

        cookies, bearer = dict(http.cookies), {"Authorization": f"Bearer {token}"}
        assert http.post("/api/status", headers=bearer).json()["node"] == node.name
        http.post("/logout", headers=bearer)
        http.cookies.update(cookies)
        assert http.get("/").status_code == 401
        assert http.post("/api/status", headers=bearer).status_code == 401


def test_a_login_expires(node):
    with client(node) as http:
        _, token = log_in(node, http)
        text = node.home.tokens.read_text()
        node.home.tokens.write_text(re.sub(r'"expires": "\d{4}', '"expires": "2001', text))
        assert http.get("/").status_code == 401
        assert http.post("/api/ps", headers={"Authorization": f"Bearer {token}"}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example.org"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "http://other.example.org"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "box.example.net", "Origin": PUBLIC}, 200),
        ({"Origin": PUBLIC}, 200),
    ],
)
def test_host_and_origin_are_checked(api, headers, status):
    assert api.post("/api/status", headers=headers).status_code == status


def test_mistakes_are_named(api):
    def message(response):
        return response.status_code, response.json()["error"]["message"]

    assert message(api.post("/api/aprove"))[1].startswith("There is no command aprove (did you")
    assert "unknown field `tiket`" in message(api.post("/api/kill", json={"tiket": "X"}))[1]
    assert message(api.post("/api/kill", content=b"\xff{"))[0] == 400
    assert message(api.post("/api/kill", json={"ticket": "X"}))[0] == 404
    assert message(api.post("/api/run", json={}))[0] == 400
    relative = {"read": ["logs"]}
    assert "absolute" in message(api.post("/api/run", json={"run": "ls"} | relative))[1]
    assert "absolute" in message(api.post("/api/ask", json={"text": "Why?"} | relative))[1]


def test_an_agent_is_listed_with_whom_it_waits_for(node, api):
    node.manual("PATIENT"), node.manual("SLOW")
    asked = node.client.send("PATIENT", "ASK", "Well?")
    node.client.send("SLOW", "ASK", "Ready?", agent="PATIENT", thread=asked["thread"])
    (whole,) = api.post("/api/agents", json={"agent": "patient"}).json()
    assert whole["waiting"] == [f"SLOW, in thread {asked['thread']}"]
    assert whole in api.post("/api/agents", json={}).json()


def test_a_long_thread_comes_in_pages_and_only_what_is_shown_counts_as_read(node, api):
    node.manual("TALKER")
    thread, numbers = "", range(PAGE_QUESTIONS + 2)
    for number in numbers:
        thread = node.client.send("TALKER", "ASK", "Next?", thread=thread)["thread"]
        node.client.send("OPERATOR", "REPORT", f"It is 7{number}.", thread=thread, agent="TALKER")

    def read(**more):
        page = api.post("/api/thread", json={"thread": thread, "archive": True} | more).json()
        unread = [e for e in node.client.mail() if e["thread"] == thread]
        values = [each["answer"]["unverified"] for each in page["said"] if each["answer"]]
        return values, len(unread), page["older"]

    latest, unread, older = read()
    assert (latest, unread) == ([[f"7{number}"] for number in numbers[2:]], 2)
    assert read(before=older) == ([["70"], ["71"]], 0, "")


def test_a_follower_misses_nothing_between_calls_or_is_told_that_it_did(node, api):
    def after(cursor, wait=0):
        return api.post("/api/events", json={"cursor": cursor, "wait": wait}).json()

    def send():
        return api.post("/api/send", json={"to": "OPERATOR", "verb": "NOTE", "body": "hi"}).json()

    start = after("")
    assert start["missed"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(after, start["cursor"], 90)
        sent = [send()["id"], send()["id"]]
        first = waiting.result()
    events = first["events"] + (second := after(first["cursor"]))["events"]
    assert [event["envelope"] for event in events] == sent
    assert after(second["cursor"]) == second | {"events": []}
    assert after(f"ANOTHERLIFE-{FEED_EVENTS}")["missed"]


@pytest.mark.sandbox
def test_hanging_up_ends_a_run(node, api):
    node.need_sandbox()
    assert api.post("/api/run", json={"run": "echo hi"}).json()["stdout"] == "hi\n"
    with closing(HTTPConnection(node.url.removeprefix("http://"))) as line:
        line.request("POST", "/api/run", '{"run": "sleep 999", "timeout": 999}', api.headers)
        until(node.client.ps)
    until(lambda: not node.client.ps())


def test_the_description_is_valid_and_names_every_route(api):
    description = api.get("/api/openapi.json").json()
    validate(description)
    routes = {path.replace(":path", "") for _, path, _ in ROUTES}
    routes -= {"/api/{command}", "/api/openapi.json", "/logout"}
    assert set(description["paths"]) >= routes | {f"/api/{name}" for name in COMMANDS}


def test_a_console_with_an_address_of_its_own_is_there_from_the_start(fresh):
    fresh.init(f'[console]\nurl = "{PUBLIC}"\nport = 0\n').up()
    assert fresh.json("status")["url"].startswith("http://127.0.0.1:")
    assert fresh.json("console")["url"].startswith(f"{PUBLIC}/#login=")


def test_a_node_that_stops_hangs_up_quietly(fresh):
    fresh.url = fresh.up("--listen", "127.0.0.1:0").json("status")["url"]
    with (
        client(fresh, "operator") as http,
        closing(HTTPConnection(http.base_url.netloc.decode())) as line,
    ):
        cursor = http.post("/api/events").json()["cursor"]
        line.request("POST", "/api/events", f'{{"cursor": "{cursor}", "wait": 90}}', http.headers)
        http.post("/api/status")
        fresh.down()
    assert "Traceback" not in fresh.home.log.read_text()


def test_the_console_gives_a_node_a_listener_that_no_invite_names(fresh):
    fresh.init("[console]\nport = 0\n")
    assert fresh.json("status", check=False)["url"] is None
    link = fresh.cli("console").stdout.strip()
    assert link.startswith(f"{fresh.json('status')['url']}/#login=")
    assert link.startswith("http://127.0.0.1:")
    assert "--listen" in fresh.cli("invite", check=False).stderr
