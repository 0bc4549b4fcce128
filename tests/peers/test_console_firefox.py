"""The console's main path in the system's Firefox, which Playwright cannot drive."""

import pytest
from browser import program
from marionette_driver import By, Wait
from marionette_driver.errors import NoSuchElementException, StaleElementException
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from servers import free_port

# With no name resolved, it calls nobody.
PREFERENCES = {"network.dns.disabled": True, "network.trr.mode": 5}
SHARES_WITH_INK = """return [...document.querySelectorAll('canvas')].map(canvas => {
  const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((alpha, place) => place % 4 === 3 && alpha).length / (data.length / 4);
})"""


@pytest.fixture
def firefox(tmp_path):
    port = free_port()
    files = {"gecko_log": str(tmp_path / "log"), "workspace": str(tmp_path)}
    browser = Marionette(bin=program("firefox-esr"), port=port, headless=True, prefs=PREFERENCES, **files)
    browser.start_session()
    browser.set_window_rect(width=1440, height=900)
    yield browser
    browser.cleanup()


def test_from_the_fleet_to_a_job_a_gpu_and_a_query(demo, firefox):
    wait = Wait(firefox, timeout=60, ignored_exceptions=(NoSuchElementException, StaleElementException))

    def find(selector):
        return wait.until(lambda _: firefox.find_element(By.CSS_SELECTOR, selector))

    def look_at(heading, plots):
        wait.until(lambda _: find("h1").text == heading)
        wait.until(lambda _: not firefox.find_elements(By.CSS_SELECTOR, "[aria-busy=true]"))
        assert firefox.find_elements(By.CSS_SELECTOR, ".failed") == []
        wait.until(
            lambda _: [share > 0.01 for share in firefox.execute_script(SHARES_WITH_INK)] == [True] * plots
        )

    firefox.navigate(f"{demo.url}/#/fleet?range=2h")
    look_at("Fleet", 2)
    find("[aria-label=Stragglers] td a").click()
    look_at("llm-70b-1", 5)
    firefox.find_element(By.LINK_TEXT, "gpu-005 · 5").click()
    look_at("gpu-005 · GPU 5", 6)

    firefox.navigate(f"{demo.url}/#/explore?view=table")
    find("[role=textbox]").click()
    firefox.actions.sequence("key", "keys").send_keys("count(gpu_temp").perform()
    wait.until(lambda _: find("[role=option]").text.startswith("DCGM_FI_DEV_GPU_TEMP"))
    firefox.actions.sequence("key", "keys").send_keys(Keys.TAB + Keys.ENTER).perform()
    assert find(".answer td.number").text == demo.query("count(DCGM_FI_DEV_GPU_TEMP)")[0]["value"][1]
