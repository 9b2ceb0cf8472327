"""Drives the Dagster UI in headless Chromium through a build and two kinds of one-flag backfill, and times each.

    python benchmarks/ui.py SCREENSHOTS [--data DIR] [--flag NAME]

Each time runs from the click to the end of the last run. ORCA_SCHEDULE and other settings apply as usual.
"""

import argparse
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Locator, Page, sync_playwright

JOBS = "/locations/orca_pipeline.definitions/jobs"
TIMEOUT_S = 1200
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
ACTIVITY = """{
  runs: runsOrError { ... on Runs { results { id status } } }
  backfills: partitionBackfillsOrError { ... on PartitionBackfills { results { id status } } }
}"""
LATEST = """query ($asset: String!) { assetOrError(assetKey: {path: [$asset]}) { ... on Asset {
  assetMaterializations(limit: 1) { runId partition metadataEntries { label ... on IntMetadataEntry { intValue } } }
} } }"""
SUCCEEDED = {"SUCCESS", "COMPLETED", "COMPLETED_SUCCESS"}
FAILED = {"FAILURE", "FAILED", "COMPLETED_FAILED", "CANCELED"}


@contextmanager
def served(data: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "orca_pipeline.cli", "ui", "--data", data, "--port", str(port)])
    try:
        while not is_listening(port):
            if server.poll() is not None:
                raise SystemExit("the UI did not start")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ask(page: Page, query: str, **variables: str) -> Any:
    return page.request.post("/graphql", data={"query": query, "variables": variables}).json()["data"]


def statuses(page: Page) -> dict[str, str]:
    return {each["id"]: each["status"] for kind in ask(page, ACTIVITY).values() for each in kind["results"]}


def launch(page: Page, button: Locator) -> tuple[float, set[str]]:
    """Clicks, and returns the seconds until all that the click started has succeeded, and the ids of that."""
    earlier = statuses(page)
    button.click()
    started = time.monotonic()
    while time.monotonic() - started < TIMEOUT_S:
        new = {id: status for id, status in statuses(page).items() if id not in earlier}
        if FAILED & set(new.values()):
            raise SystemExit(f"a run failed: {new}")
        if new and set(new.values()) <= SUCCEEDED:
            return time.monotonic() - started, set(new)
        page.wait_for_timeout(1000)
    raise SystemExit("the runs did not end in time")


def latest(page: Page, asset: str) -> dict[str, Any]:
    (event,) = ask(page, LATEST, asset=asset)["assetOrError"]["assetMaterializations"]
    return event | {entry["label"]: entry.get("intValue") for entry in event["metadataEntries"]}


def backfill(page: Page, flag: str, screenshot: Path) -> tuple[float, int]:
    """Materializes the assets on the page for one flag. Returns the seconds, and how many rubrics were computed."""
    page.get_by_role("button", name=re.compile("Materialize")).first.click()
    page.get_by_text("Select a partition or create one").click()
    page.keyboard.type(flag)
    page.get_by_text("Select all (1)").click()
    page.get_by_text(re.compile("Launch runs to materialize")).click()
    page.screenshot(path=screenshot)
    seconds, runs = launch(page, page.get_by_role("button", name=re.compile(r"^Launch (1 run|backfill)")))
    rubrics = latest(page, "rubrics")
    if rubrics["partition"] != flag or not {rubrics["runId"], latest(page, "dataset_revision")["runId"]} <= runs:
        raise SystemExit("the backfill did not carry the flag through to a revision")
    return seconds, rubrics["results computed"]


def photograph(page: Page, address: str, text: str, file: Path) -> None:
    page.goto(address)
    page.get_by_text(re.compile(text)).first.wait_for()
    page.wait_for_timeout(4000)
    page.screenshot(path=file)


def drive(page: Page, flag: str, out: Path) -> None:
    page.goto(f"{JOBS}/build/playground")
    page.get_by_text("No errors").wait_for()
    build_s, _ = launch(page, page.get_by_role("button", name="Launch Run"))
    page.screenshot(path=out / "build.png")
    print(f"build job: {build_s:.0f} s, {latest(page, 'dataset_revision')['tasks']} tasks", flush=True)

    def report(name: str, seconds: float, computed: int) -> None:
        print(f"{name}: {seconds:.0f} s, {seconds / build_s:.2f} of the build; {computed} rubrics computed", flush=True)

    page.goto(f"{JOBS}/backfill_flag")
    report("backfill_flag job", *backfill(page, flag, out / "backfill-job.png"))

    page.goto("/asset-groups")
    page.locator(".CodeMirror").click()
    page.keyboard.insert_text('group:"curation" or group:"revision"')
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    page.wait_for_timeout(3000)
    report("asset backfill", *backfill(page, flag, out / "backfill-assets.png"))

    photograph(page, f"/assets/rubrics?view=partitions&partition={flag}", "results reused", out / "rubrics.png")
    photograph(page, "/assets/dataset_revision?view=events", "results reused", out / "dataset_revision.png")
    photograph(page, "/assets/dataset_revision?view=checks", "missing_file_fails", out / "checks.png")
    photograph(page, f"{JOBS}/curate_flag/runs", "Success", out / "runs.png")
    photograph(page, f"/assets/error_traces?view=partitions&partition={flag}", "Show Markdown", out / "traces.png")
    page.get_by_text("Show Markdown").first.click()
    page.wait_for_timeout(2000)
    page.screenshot(path=out / "preview.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("screenshots", type=Path)
    parser.add_argument("--data", type=Path, help="default: a new, empty folder")
    parser.add_argument("--flag", default="paymentFailure")
    parser.add_argument("--chromium", default=shutil.which("chromium"))
    arguments = parser.parse_args()
    arguments.screenshots.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as empty,
        served(arguments.data or Path(empty)) as url,
        sync_playwright() as tool,
    ):
        browser = tool.chromium.launch(executable_path=arguments.chromium, args=QUIET_CHROMIUM)
        page = browser.new_page(base_url=url, viewport={"width": 1600, "height": 950})
        page.set_default_timeout(45_000)
        try:
            drive(page, arguments.flag, arguments.screenshots)
        except BaseException:
            page.screenshot(path=arguments.screenshots / "failure.png")
            raise


if __name__ == "__main__":
    main()
