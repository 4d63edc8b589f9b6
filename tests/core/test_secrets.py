from urllib.parse import unquote, urlsplit

import pytest

from streamflow.core.secrets import escape_login, redact

PASSWORDS = ["hunt@er", "hu#nt/e@r", "hunt@er/#1", "hunt@er/x", "hunt?er", "hunt er", "h:unt+er!", "1#hunt"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("rest", ["cam", "cam.local:554/a?b=1", "[::1]/a"])
def test_password_as_pasted_is_read_whole_and_hidden_whole(password, rest):
    url = f"rtsp://me@home:{password}@{rest}"
    assert unquote(urlsplit(escape_login(url)).password) == password
    assert escape_login(url).endswith(f"@{rest}")
    assert redact(f"{url} is lost") == f"rtsp://me@home:***@{rest} is lost"


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://host/x",
        "rtsp://host:554/a@b",
        "rtsp://me:a%23@10.0.0.2/x@y",
        "rtsp://me:a@[::1]:554/x@y",
        "https://me:a@hooks/send?to=me@example.com",
        "https://me:a@hooks/@me",
    ],
)
def test_at_in_a_path_never_moves_the_host(url):
    assert escape_login(url) == url


def test_broker_has_no_path_so_its_login_reaches_to_the_last_at():
    assert escape_login("mqtt://me:12/a@broker") == "mqtt://me:12%2Fa@broker"


@pytest.mark.parametrize(
    "key", ["pass", "Password", "loginpas", "passphrase", "access_token", "api_key", "sig"]
)
def test_secret_in_a_query_is_hidden(key):
    assert redact(f"srt://host:1?a=1&{key}=hunter2&b=2") == f"srt://host:1?a=1&{key}=***&b=2"


def test_text_after_a_port_is_no_password():
    text = "rtsp://host:554 is down; tell me@example.com"
    assert redact(text) == text
