"""Reports full of hostile text, in a real browser. Every address in it is this test's own."""

import json
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import sheaflens as sl

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
FILE_NAME = "<img src=x onerror=window.ran=1>$x^2$.csv"
ROLE, LABEL = "</svg><script>ran=1//", r"$\x$<a href=y>"  # Plots cut longer labels short.
ACTIVE = "script, a, iframe, img:not([src^='data:image/svg']), [onerror], [onload]"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder, served on the loopback address, and the paths that were asked for."""
    folder, asked = tmp_path_factory.mktemp("site"), []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

        def log_error(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(
            folder=folder, asked=asked, url=f"http://127.0.0.1:{server.server_port}"
        )
        server.shutdown()


@pytest.fixture(scope="module")
def visit(site):
    """`visit(path)` gives the page at a phone's width, and whatever else it asked for."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET.split())
        page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url.removeprefix(site.url)))

        def visit(path):
            requests.clear()
            site.asked.clear()
            page.goto(f"{site.url}/{path}")
            return page, {*requests, *site.asked} - {f"/{path}", "/favicon.ico"}

        yield visit
        browser.close()


@pytest.fixture(scope="module")
def hostile(site):
    return (
        f'</title></style></svg></pre>"><script>window.ran=1</script><img src="{site.url}/img" '
        f'onerror="window.ran=1"><a href="{site.url}/link">$x^2$</a> {{{{ 7 * 7 }}}} {"W" * 90}'
    )


@pytest.fixture(scope="module")
def results(analysis, lens, sweep_of, hostile, site):
    """By study, a saved result and how often its page shows the hostile text, at least."""
    (path := site.folder / FILE_NAME).write_text("a,b\nx,y\n")
    named = {"provenance": {**analysis.provenance, "model": hostile}}
    named["notes"] = (sl.read_pairs(path).source.describe(),)
    said = {"prompts": [hostile], "texts": {"none": [hostile], "caa": [hostile]}}
    steered = replace(
        analysis,
        settings={**analysis.settings, "style": [hostile, hostile]},
        details={**analysis.details, "continuations": said},
    )
    text = json.dumps(lens.details).replace('"river"', json.dumps(LABEL))
    circuit = replace(
        lens,
        settings={**lens.settings, "circuit": hostile, "task": hostile},
        details=json.loads(text.replace('"induction"', json.dumps(ROLE))),
    )
    found = {"analyze": (steered, 6), "lens": (circuit, 4), "sweep": (sweep_of(hostile), 3)}
    found = {name: (replace(result, **named), count) for name, (result, count) in found.items()}
    for name, (result, _) in found.items():
        result.save(site.folder / name)
    return found


def assert_inert(page, requests):
    assert requests == set()
    assert page.evaluate("window.ran") is None
    assert page.locator(ACTIVE).count() == 0


def test_these_checks_would_notice_text_that_is_not_escaped(site, visit, hostile):
    (site.folder / "raw.html").write_text(hostile)
    page, requests = visit("raw.html")
    assert requests == {"/img"}
    assert page.evaluate("window.ran") == 1 and page.locator(ACTIVE).count() == 3


@pytest.mark.parametrize("study", ["analyze", "lens", "sweep"])
def test_a_page_keeps_text_as_text_and_fits_a_phone(results, visit, hostile, study):
    page, requests = visit(f"{study}/report.html")
    assert_inert(page, requests)
    text = page.inner_text("body")
    assert text.count(hostile) >= results[study][1] and FILE_NAME in text
    assert page.title().endswith(hostile)
    assert page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    page.locator("img").first.click()
    assert page.locator("img").first.bounding_box()["width"] > 700
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(("name", "label"), [("m10-graph", ROLE), ("c11-angles", LABEL)])
def test_a_plot_opened_alone_keeps_its_labels_as_text(results, visit, name, label):
    page, requests = visit(f"lens/plots/{name}.svg")
    assert_inert(page, requests)
    assert any(label in text for text in page.locator("text").all_text_contents())


def test_a_notebook_keeps_its_own_styles_and_colours(results, site, visit, hostile):
    """A notebook has no content security policy, so escaping alone protects it."""
    own = "<h1>a</h1><h2>b</h2><p class=quiet>c</p><table><tr><th>d<td>e</table><pre>f</pre>"
    dark = "<!doctype html><meta charset=utf-8><body style='background:#111;color:#eee'>"
    styles = """[...document.querySelectorAll('#own *')].map(getComputedStyle)
        .map(style => [...style].map(name => style.getPropertyValue(name)))"""
    seen = []
    for name, cell in (("without", ""), ("with", results["analyze"][0]._repr_html_())):
        (site.folder / f"{name}.html").write_text(f"{dark}<div id=own>{own}</div>{cell}", "utf-8")
        page, requests = visit(f"{name}.html")
        seen.append(page.evaluate(styles))
    assert seen[0] == seen[1]
    assert_inert(page, requests)
    assert hostile in page.inner_text(".mathjax_ignore.tex2jax_ignore")
    colours = "[...document.querySelectorAll('.sheaflens *')].map(e => getComputedStyle(e).color)"
    assert set(page.evaluate(colours)) == {"rgb(238, 238, 238)"}
