"""Checks that every page must pass, in the Chromium on PATH.

    @pytest.mark.browser
    def test_my_page(tmp_path):
        check_page(write_my_page(tmp_path, text=HOSTILE), shows=[HOSTILE])

`open_page` gives a Playwright page for anything more. Both fail on a network request, a dialog or a script error.
"""

import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from playwright.sync_api import sync_playwright

HOSTILE_PARTS = ("</td><script>alert(1)</script>", "{{ x }}", "=1+1", "../x", '"></noscript><img src=x>')
HOSTILE = " ".join(HOSTILE_PARTS)
PHONE = {"width": 360, "height": 740}

# With JavaScript, a <noscript> holds its markup as text, and that is not on the page.
_TEXT = """(withScript) => {
    const main = document.querySelector('main').cloneNode(true);
    if (withScript) main.querySelectorAll('noscript').forEach((one) => one.remove());
    return main.textContent;
}"""
_OPEN_ALL = "document.querySelectorAll('details').forEach((one) => (one.open = true))"
_LINKS = "[...document.querySelectorAll('a[href]:not(.outside)')].map((a) => [a.getAttribute('href'), a.href])"
_CONTROLS = """[...document.querySelectorAll('a[href], button, input, select, textarea, summary')]
    .filter((one) => one.checkVisibility() && !one.disabled)"""
_UNNAMED = f"""{_CONTROLS}
    .filter((one) => !one.ariaLabel && !one.labels?.length)
    .filter((one) => !one.matches('a, button, summary') || !one.textContent.trim())
    .map((one) => one.outerHTML)"""
_MOUSE_ONLY = f"{_CONTROLS}.filter((one) => one.tabIndex < 0).map((one) => one.outerHTML)"
_FOCUS = """() => {
    const one = document.activeElement, style = getComputedStyle(one);
    return one === document.body ? null : [one.outerHTML.slice(0, 200), style.outlineStyle !== 'none'];
}"""
# WCAG 2 contrast of each piece of visible text against the colours stacked behind it.
_FAINT = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
    const luminance = (colours) => {
        for (const colour of ['white', ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
            .map((v) => ((v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    };
    const faint = [];
    for (const one of document.querySelectorAll('body *:not(title, option)')) {
        const hasText = [...one.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
        if (!hasText || !one.checkVisibility() || one.disabled) continue;
        const behind = [];
        for (let up = one; up; up = up.parentElement) behind.unshift(getComputedStyle(up).backgroundColor);
        const ink = getComputedStyle(one)[one instanceof SVGElement ? 'fill' : 'color'];
        const [a, b] = [luminance(behind) + 0.05, luminance([...behind, ink]) + 0.05];
        if (Math.max(a / b, b / a) < 4.5) faint.push(one.outerHTML.slice(0, 200));
    }
    return [faint, luminance([getComputedStyle(document.body).backgroundColor])];
}"""


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Browser tests need chromium on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        try:
            yield browser
        finally:
            browser.close()


def settle(page):
    """Wait until the list of cases, if the page has one, shows what the address asks for."""
    page.locator("[aria-busy=true]").wait_for(state="detached")


@contextmanager
def watched(browser, path, address="", **options):
    """Like `open_page`, in a browser that several tests share."""
    faults = []
    context = browser.new_context(offline=True, **options)
    page = context.new_page()
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request.url)
    )
    page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    page.on("pageerror", lambda error: faults.append(error.message))
    # What the Content-Security-Policy blocks is reported here and never becomes a request.
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.goto(path.resolve().as_uri() + address)
    settle(page)
    yield page
    context.close()
    assert not faults, f"The page made a request, opened a dialog or had an error: {faults}"


@contextmanager
def open_page(path, address="", **options):
    """`address` is a query and a fragment. `options` are those of Playwright's `new_context`."""
    with chromium() as browser, watched(browser, path, address, **options) as page:
        yield page


def check_page(path: Path, shows=(), root: Path | None = None, address=""):
    """Check a copy of the page in another folder. `root`, by default the page's folder, is all that moves with it.

    Each of `shows` must be on the page as text, with JavaScript and without. `address` is as in `open_page`.
    """
    root = root or path.parent
    with TemporaryDirectory() as scratch, chromium() as browser:
        moved = Path(scratch).resolve() / "moved #1 é"
        shutil.copytree(root, moved)
        path = moved / path.relative_to(root)
        with watched(browser, path, address) as page:
            policy = page.evaluate("document.querySelector('meta[http-equiv=Content-Security-Policy]')?.content")
            assert "default-src 'none'" in (policy or ""), "The page has no strict Content-Security-Policy."
            _check_text(page, shows)
            _check_links(page, moved)
            _check_keyboard(page)
            page.evaluate(_OPEN_ALL)
            _check_contrast(page)
            _check_phone(page)
        with watched(browser, path, java_script_enabled=False) as page:
            assert page.locator("h1").is_visible(), "The page has no heading without JavaScript."
            _check_text(page, shows, with_script=False)
            _check_links(page, moved)
            _check_phone(page)


def _check_text(page, shows, with_script=True):
    text = page.evaluate(_TEXT, with_script)
    for wanted in shows:
        assert wanted in text, f"{wanted!r} is not on the page as text."
    assert not page.locator("main script, main img[src=x]").count(), "Text became markup."


def _check_links(page, root):
    texts = {}
    for written, resolved in page.evaluate(_LINKS):
        url = urlsplit(resolved)
        if url.scheme in ("blob", "data"):
            continue
        target = Path(unquote(url.path))
        assert url.scheme == "file" and target.is_relative_to(root), f"The link {written} leaves the folder."
        assert target.is_file(), f"The link {written} is broken."
        if url.fragment:
            if target not in texts:
                texts[target] = target.read_text(encoding="utf-8")
            assert f'id="{unquote(url.fragment)}"' in texts[target], f"The link {written} is broken."


def _check_keyboard(page):
    assert not (found := page.evaluate(_UNNAMED)), f"These controls have no name: {found[:3]}"
    assert not (found := page.evaluate(_MOUSE_ONLY)), f"The keyboard cannot reach these: {found[:3]}"
    for presses in range(15):
        page.keyboard.press("Tab")
        focused = page.evaluate(_FOCUS)
        assert focused or presses, "The keyboard cannot reach anything."
        if not focused:
            break
        assert focused[1], f"The focus does not show on {focused[0]}"


def _check_contrast(page):
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        faint, brightness = page.evaluate(_FAINT)
        assert (brightness < 0.5) == (scheme == "dark"), f"The page does not follow {scheme} mode."
        assert not faint, f"The contrast is under 4.5 in {scheme} mode: {faint[:3]}"


def _check_phone(page):
    page.set_viewport_size(PHONE)
    width = page.evaluate("document.documentElement.scrollWidth")
    assert width <= PHONE["width"], f"The page scrolls sideways on a phone: it is {width} pixels wide."
