"""The main paths in Chromium and in Firefox, behind a real nginx with TLS, set up as the docs say."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess

import firefox
import pytest
import trustme
from dashboard import Place, serving
from helpers import ROOT, until
from tabs import chromium_browser, tab  # noqa: F401 (a fixture)

pytestmark = pytest.mark.browser

KEPT, STRIPPED = "/team/pacecar", "/pacecar"


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with contextlib.closing(Place(tmp_path_factory.mktemp("paths"))) as place:
        place.seed(nights=8)
        yield place


@pytest.fixture(scope="module")
def server(place):
    with serving("--prefix", KEPT, **place.options) as server:
        yield server


@pytest.fixture(scope="module")
def nginx(place, server):
    """Its address, without a path."""
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("nginx is not installed; tests/install.sh installs it")
    (folder := place.top / "nginx").mkdir()
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    (locations,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/dashboard.md").read_text(), re.S)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {paths}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
                {locations.replace("8642", str(server.port))}
            }}
        }}
    """)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until((folder / "nginx.pid").exists, "nginx to listen")
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def firefox_window(place):
    with firefox.running(place.top / "firefox") as window:
        yield window


@pytest.fixture(params=["chromium", "firefox"])
def window(request, browser):
    """It has the few methods that Playwright's page and our Firefox share, and `cookies`."""
    if request.param == "firefox":
        window = request.getfixturevalue("firefox_window")
        window.cookies = lambda: window.send("GetCookies")
        yield window
        window.send("DeleteAllCookies")
        window.goto("about:blank")
    else:
        with tab(browser, None, ignore_https_errors=True) as page:
            page.cookies = page.context.cookies
            yield page


def sees(window, selector, words="", quality="textContent"):
    """Waits until an element has these words."""
    script = f"String(document.querySelector({json.dumps(selector)})?.{quality} ?? '\\n')"

    def there():
        with contextlib.suppress(Exception):  # while one page gives way to the next
            return (found := window.evaluate(script)) != "\n" and words in found

    until(there, f"{words!r} in {selector}")


@pytest.mark.parametrize("prefix", [KEPT, STRIPPED])
@pytest.mark.parametrize("slash", ["", "/"])
def test_the_printed_link_opens_it_with_or_without_the_last_slash(window, nginx, server, prefix, slash):
    for query in (f"?token={server.token}", ""):
        window.goto(f"{nginx}{prefix}{slash}{query}")
        sees(window, "#failing", "export-onnx")
        assert window.evaluate("location.href") == f"{nginx}{prefix}/"
    assert window.evaluate("getComputedStyle(document.querySelector('.top')).height") == "50px"
    assert [(one["secure"], one["httpOnly"], one["path"]) for one in window.cookies()] == [(True, True, prefix)]


@pytest.mark.parametrize("prefix", [KEPT, STRIPPED])
def test_from_a_pasted_address_to_a_triage_a_chart_and_a_live_log(window, nginx, place, server, prefix):
    name = f"red-{os.urandom(3).hex()}"
    place.cli("run", "--name", name, "--", "sh", "-c", "echo 'KeyError: shard'; exit 1", status=1)
    window.goto(f"{nginx}{prefix}/grid?name={name}")
    window.type("[name=token]", server.token)
    window.click("button")
    window.click("#grid i.failed")
    window.click("#details summary")
    window.type("#details [name=note]", "a lost shard")
    window.go_back()
    sees(window, "#details[hidden]")
    window.click("#grid i.failed")
    sees(window, "#details:not([hidden]) [name=note]", "a lost shard", "value")
    window.click("#details button.primary")
    sees(window, "#grid i.triaged")
    assert "a lost shard" in place.cli("triage", name)

    window.click("#details a.primary")
    sees(window, "#log .reason", "KeyError: shard")
    window.click("#head a.primary")
    sees(window, "[name=command]", "KeyError")
    command = f"seq 300; until [ -e go-{name} ]; do sleep 0.02; done; echo over"
    window.evaluate(f"document.querySelector('[name=command]').value = {json.dumps(command)}")
    window.click("form.again button.primary")
    try:
        sees(window, "#L300", "300")
        window.evaluate("document.getElementById('log').scrollTop = 500")
    finally:
        place.write(f"go-{name}", "")
    sees(window, "#outcome", "passed")
    sees(window, "#L301", "over")
    assert window.evaluate("document.getElementById('log').scrollTop") == 500

    for page, selector, words in (
        ("batches", "table", name),
        ("triage", "#triaged", "a lost shard"),
        ("queues", ".chart .trace", ""),
    ):
        window.goto(f"{nginx}{prefix}/{page}" + f"?name={name}" * (page == "triage"))
        sees(window, selector, words)
    window.goto(f"{nginx}{prefix}/job?name=nightly&task=dlrm")
    window.type("[name=q]", "loss")
    sees(window, "#metrics > .charts:not(#costs) > :only-child .trace")
    assert window.evaluate("location.href") == f"{nginx}{prefix}/job?name=nightly&task=dlrm&q=loss"
