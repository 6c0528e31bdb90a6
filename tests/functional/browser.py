"""Horizon in headless Chromium, as one user."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from playwright import sync_api

from nova_nested.lab import layout, settings

URL = f"http://127.0.0.1:{layout.DASHBOARD_PORT}"
# Names a folder for a picture of each page that the tests pass.
SCREENSHOTS = os.environ.get("NOVA_NESTED_SCREENSHOTS")
PATIENCE_MS = 120_000
HOSTILE = "<img src=x onerror=alert(1)> {$ 6*7 $}"
# Horizon itself rewrites what AngularJS would evaluate.
SHOWN = HOSTILE.replace("$", "%")
ZONES, HOSTS, POOLS, LAYERS = (
    f"project/nested_{e}/" for e in ("zones", "hosts", "pools", "layers")
)
SERVERS, BACKUPS = "project/nested_servers/", "project/nested_backups/"
ADMIN = "admin/nested_admin/"

sync_api.expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install chromium."
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


class User:
    def __init__(self, browser, lab, name, password=None):
        context = browser.new_context(viewport={"width": 1360, "height": 800})
        context.set_default_timeout(PATIENCE_MS)
        self.page = page = context.new_page()
        self.alerts = []
        page.on("dialog", lambda alert: (self.alerts.append(alert.message), alert.dismiss()))
        page.goto(f"{URL}/auth/login/?next=/project/nested_zones/")
        page.fill("#id_username", name)
        page.fill("#id_password", password or settings.passwords(lab)[name])
        page.click("#loginBtn")
        page.wait_for_selector("#zones")

    @property
    def dialog(self):
        return self.page.locator(".modal:visible .modal-content").last

    def open(self, path):
        self.page.goto(f"{URL}/{path}")

    def row(self, text):
        return self.page.locator("tbody tr:visible", has_text=text).first

    def tab(self, title):
        self.page.locator(".nav-tabs a", has_text=title).click()
        self.page.locator(".nav-tabs .active", has_text=title).wait_for()
        self.page.wait_for_selector(".tab-pane.active table")

    def press(self, title, within=None):
        """A button that opens a dialog, which may be in a row's menu."""
        scope = within or self.page.locator("#content_body")
        button = scope.locator("a.ajax-modal", has_text=title).first
        button.wait_for(state="attached")
        # A row that is changing is drawn again, which closes its menu.
        for _ in range(PATIENCE_MS // 2000):
            with contextlib.suppress(sync_api.TimeoutError):
                if not button.is_visible():
                    scope.locator(".dropdown-toggle").first.click(timeout=2000)
                button.click(timeout=2000)
                break
        self.dialog.locator("input[type=submit]").wait_for()

    def fill(self, **fields):
        for name, value in fields.items():
            field = self.dialog.locator(f"#id_{name}")
            if isinstance(value, bool):
                self.dialog.locator(f"label[for=id_{name}]").first.click()
            elif field.evaluate("each => each.tagName") == "SELECT":
                menu = self.dialog.locator(".themable-select", has=self.page.locator(f"#id_{name}"))
                menu.locator("button").click()
                menu.locator("li", has_text=value).first.click()
            else:
                field.fill(str(value))

    def submit(self, stays=False, **fields):
        """Unless a dialog stays, wait for the page that follows."""
        self.fill(**fields)
        with contextlib.nullcontext() if stays else self.page.expect_navigation():
            self.dialog.locator("input[type=submit]").click()

    def sees(self, text, within=None):
        scope = within or self.page.locator("body")
        sync_api.expect(scope).to_contain_text(text, use_inner_text=True)

    def filter(self, text):
        box = self.page.locator(".table_search input[type=text]").first
        box.fill(text)
        with self.page.expect_navigation():
            box.press("Enter")

    def set_cookies(self, **values):
        """Horizon keeps a user's settings in them."""
        self.page.context.add_cookies(
            [{"name": name, "value": value, "url": URL} for name, value in values.items()]
        )

    def buttons(self):
        texts = self.page.locator("#content_body a.ajax-modal").all_text_contents()
        return {re.sub(r"\s+", " ", each).strip() for each in texts}

    def shoot(self, name):
        if SCREENSHOTS:
            # For a dialog to finish sliding in.
            self.page.wait_for_timeout(500)
            self.page.screenshot(path=Path(SCREENSHOTS, f"{name}.png"))


def fill_launch_dialog(user, name, availability_zone):
    """Horizon's own dialog. Only what has no default is chosen."""
    user.open("project/instances/")
    # It rejects for good a flavor that is chosen before the quota has come.
    with user.page.expect_response(re.compile("/api/nova/limits")) as limits:
        user.page.locator("#instances__action_launch-ng").click()
    limits.value.finished()
    wizard = user.page.locator(".ng-wizard")
    wizard.locator("#name").fill(name)
    wizard.locator("#availability-zone").select_option(label=availability_zone)
    for step, choice in (("Source", "busybox"), ("Flavor", "tiny")):
        wizard.locator(".nav-item, .nav li", has_text=step).first.click()
        wizard.locator("tr:visible", has_text=choice).locator(".btn:visible").last.click()
    return wizard


def launch(user, name, availability_zone):
    finish_launch(user, name, fill_launch_dialog(user, name, availability_zone))


def finish_launch(user, name, wizard):
    with user.page.expect_navigation():
        wizard.locator("button.finish").click()
    user.sees(re.compile("Active|Error"), user.row(name))
    user.sees("Active", user.row(name))


def delete_instance(user, name):
    user.open("project/instances/")
    user.row(name).locator("label").first.click()
    user.page.locator("#instances__action_delete").click()
    with user.page.expect_navigation():
        user.dialog.locator(".btn-danger").click()
    user.row(name).wait_for(state="detached")
